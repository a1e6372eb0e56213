rlx_library(RlxCore RlxFormat RlxKvCache RlxSampling)
