rlx_mlir_library(RlxTargetCpu RlxTarget)
# Their file-scope using-directives and aliases would leak into other sources.
set_source_files_properties(CpuBackend.cpp ImplicitGemm.cpp Link.cpp MatMul.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
