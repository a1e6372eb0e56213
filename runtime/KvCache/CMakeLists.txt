rlx_library(RlxKvCache RlxFormat)
