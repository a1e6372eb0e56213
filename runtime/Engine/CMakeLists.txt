rlx_library(RlxEngine RlxCore)
