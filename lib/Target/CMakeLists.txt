rlx_mlir_library(RlxTarget RlxCodegen RlxCompilerSupport)
target_sources(RlxTarget PRIVATE LLVM/KernelToLlvm.cpp)
rlx_tablegen(RlxTarget Passes.td "Passes.h.inc=-gen-pass-decls -name Target")
rlx_subdirectories()
