rlx_library(RlxSupport Threads::Threads)
