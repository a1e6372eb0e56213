rlx_mlir_library(RlxTransforms RlxTarget RlxGraph)
rlx_add_nested_sources(RlxTransforms)
rlx_tablegen(RlxTransforms Passes.td "Passes.h.inc=-gen-pass-decls -name Transform")
