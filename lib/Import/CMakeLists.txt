add_subdirectory(Checkpoint)
rlx_mlir_library(RlxImport RlxGraph RlxCheckpoint)
file(GLOB importerSources CONFIGURE_DEPENDS Layers/*.cpp Models/*.cpp Onnx/*.cpp RlxGraph/*.cpp)
target_sources(RlxImport PRIVATE ${importerSources})
# Its file-scope using-directives and aliases would leak into other sources.
set_source_files_properties(RlxGraph/RlxOps.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
