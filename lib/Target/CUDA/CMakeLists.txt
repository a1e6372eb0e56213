rlx_mlir_library(RlxTargetCuda RlxTarget)
rlx_add_nested_sources(RlxTargetCuda)
# Its file-scope using-directives and aliases would leak into other sources.
set_source_files_properties(CudaBackend.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
