rlx_library(RlxWeights RlxFormat)
