set(RLX_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are")
find_program(MLIR_TBLGEN mlir-tblgen HINTS ${RLX_LLVM_ROOT}/bin REQUIRED)

# It links MLIR's archives in any order, and in seconds. GCC finds only a plain ld.lld.
set(CMAKE_LINKER_TYPE LLD)
add_link_options(-B${RLX_LLVM_ROOT}/bin)

# The static archives, because LLVM's CMake targets bring in 250 MB of shared
# libraries that every installation would then need.
file(GLOB archives ${RLX_LLVM_ROOT}/lib/libMLIR*.a ${RLX_LLVM_ROOT}/lib/libLLVM*.a
     ${RLX_LLVM_ROOT}/lib/libPolly*.a ${RLX_LLVM_ROOT}/lib/liblldELF.a
     ${RLX_LLVM_ROOT}/lib/liblldCommon.a)
add_library(Mlir INTERFACE)
target_include_directories(Mlir SYSTEM INTERFACE ${RLX_LLVM_ROOT}/include)
target_link_libraries(Mlir INTERFACE ${archives} z zstd tinfo Threads::Threads)

# Code that builds IR is compiled for build time. It must still inline: the linker
# also gives these copies of accessors and templates to MLIR's own code.
set(RLX_IR_OPTIONS -O1)
function(rlx_precompile_mlir_headers name)
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/Empty.cpp)
  target_link_libraries(${name} PRIVATE Mlir)
  target_compile_options(${name} PRIVATE ${RLX_IR_OPTIONS})
  target_precompile_headers(${name} PRIVATE
    <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h> <mlir/IR/OpImplementation.h>
    <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h> <mlir/Dialect/Arith/IR/Arith.h>
    <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/Math/IR/Math.h>
    <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
    <filesystem> <format> ${ARGN})
  add_dependencies(headers ${name})
endfunction()
rlx_precompile_mlir_headers(MlirHeaders <dialects/Plan/Plan.h> <dialects/Rlx/Rlx.h>)
add_dependencies(MlirHeaders generated-headers)

# The lint skips precompiled headers, so it checks the dialects' through their sources.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  rlx_precompile_mlir_headers(UpstreamHeaders)
endif()

# Like rlx_library, for sources that include MLIR.
function(rlx_mlir_library name)
  rlx_plain_library(${name} ${ARGN} Mlir)
  target_compile_options(${name} PRIVATE ${RLX_IR_OPTIONS})
  if(TARGET UpstreamHeaders AND name MATCHES Dialect$)
    target_precompile_headers(${name} REUSE_FROM UpstreamHeaders)
    add_dependencies(${name} generated-headers)
  else()
    target_precompile_headers(${name} REUSE_FROM MlirHeaders)
  endif()
endfunction()

# Runs mlir-tblgen on `source` once for each OUTPUT=FLAGS that follows.
function(rlx_tablegen target source)
  file(GLOB definitions CONFIGURE_DEPENDS *.td)
  foreach(job ${ARGN})
    string(REGEX MATCH "^([^=]+)=(.*)$" _ ${job})
    separate_arguments(flags UNIX_COMMAND ${CMAKE_MATCH_2})
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${CMAKE_MATCH_1})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${MLIR_TBLGEN} ${flags} --write-if-changed -I${PROJECT_SOURCE_DIR}
              -I${RLX_LLVM_ROOT}/include ${CMAKE_CURRENT_SOURCE_DIR}/${source}
              -o ${output}
      DEPENDS ${definitions})
    list(APPEND outputs ${output})
  endforeach()
  cmake_path(GET source STEM stem)
  add_custom_target(${target}${stem}Generated DEPENDS ${outputs})
  add_dependencies(generated-headers ${target}${stem}Generated)
endfunction()
