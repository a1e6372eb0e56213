rlx_library(RlxCheckpoint RlxGguf RlxWeights)
