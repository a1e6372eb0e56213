rlx_library(RlxCompilerSupport RlxSupport Mlir)
