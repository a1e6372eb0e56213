rlx_library(RlxArtifact RlxFormat)
