rlx_library(RlxSampling RlxFormat)
