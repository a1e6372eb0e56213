rlx_mlir_library(RlxCodegen RlxGraph KernelDialect PlanDialect RlxRouting)
rlx_subdirectories()
