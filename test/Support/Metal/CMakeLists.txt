# emulator/rlx is rlx with the real Metal device, on a mock of metal-cpp. Its
# objects come before the libraries, so the linker leaves out Unavailable.cpp.
if(NOT RLX_PROGRAMS OR NOT LINUX OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR NOT RLX_CLANG)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(RlxMetalEmulator ${sources}
  ${PROJECT_SOURCE_DIR}/runtime/Metal/MetalDevice.cpp ${PROJECT_SOURCE_DIR}/tools/rlx/Main.cpp)
set_target_properties(RlxMetalEmulator PROPERTIES
  OUTPUT_NAME rlx RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_include_directories(RlxMetalEmulator PRIVATE include)
target_compile_definitions(RlxMetalEmulator PRIVATE
  RLX_CLANG="${RLX_CLANG}" RLX_SHADING="${CMAKE_CURRENT_SOURCE_DIR}/Shading")
target_compile_options(RlxMetalEmulator PRIVATE -O0 -fsanitize=address)
# The scheduler is hot, and switches stacks behind the sanitiser's back.
set_source_files_properties(Threadgroup.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-march=x86-64-v3;-fno-sanitize=address")
target_link_options(RlxMetalEmulator PRIVATE
  -fsanitize=address,undefined LINKER:--export-dynamic-symbol=emulator*)
target_link_libraries(RlxMetalEmulator PRIVATE RlxCommands ${CMAKE_DL_LIBS})
