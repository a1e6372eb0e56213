# Only the lint's build directory, which uses Clang, builds this plugin.
if(RLX_COMPILER AND CMAKE_CXX_COMPILER_ID STREQUAL Clang AND NOT RLX_SANITIZE)
  add_library(RlxTidyPlugin MODULE EXCLUDE_FROM_ALL TraversalScope.cpp)
  target_include_directories(RlxTidyPlugin SYSTEM PRIVATE ${RLX_LLVM_ROOT}/include)
  target_compile_options(RlxTidyPlugin PRIVATE -O0)
endif()
