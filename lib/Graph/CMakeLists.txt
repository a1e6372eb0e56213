rlx_mlir_library(RlxGraph RlxDialect RlxWeights)
# It loops over tensors, unlike code that only builds IR.
set_source_files_properties(Evaluate.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O2;-finline-functions")
