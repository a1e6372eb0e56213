# Every build has it, to replay inputs. Only `tools/dev fuzz` instruments the code.
if(NOT RLX_COMPILER OR NOT RLX_PROGRAMS OR NOT RLX_CLANG)
  return()
endif()

execute_process(
  COMMAND ${RLX_CLANG} -print-file-name=libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a
  OUTPUT_VARIABLE libFuzzer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rlx-fuzz ${sources})
target_link_libraries(rlx-fuzz PRIVATE RlxCommands RlxImport ${libFuzzer})
target_compile_options(rlx-fuzz PRIVATE -O0)
