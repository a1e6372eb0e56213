rlx_library(RlxCpu RlxCore)
