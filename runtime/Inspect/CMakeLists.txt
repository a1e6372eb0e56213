# The time goes to checksums, so this is compiled for build time.
rlx_library(RlxInspect OPTIMIZE O1 RlxApi)
