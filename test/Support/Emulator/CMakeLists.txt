# CUDA runs on Linux alone, and so does its emulator.
if(NOT LINUX)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp Instructions/*.cpp)
add_library(RlxEmulator SHARED ${sources})
set_target_properties(RlxEmulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
# Without errno, loops over lanes vectorise. PTX says where to fuse.
target_compile_options(RlxEmulator PRIVATE -fno-math-errno -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(RlxEmulator PRIVATE -march=x86-64-v3)
endif()
target_link_options(RlxEmulator PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
# A sanitiser's symbols come from the program.
if(NOT RLX_SANITIZE)
  target_link_options(RlxEmulator PRIVATE -Wl,--no-undefined)
endif()
target_link_libraries(RlxEmulator PRIVATE Threads::Threads)
