cmake_minimum_required(VERSION 4.4)
project(rlxc VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "rlxc needs GCC 16, and ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_VERSION}; name another in CXX")
endif()

option(RLX_COMPILER "Build the compiler as well as the runtime" ON)
option(RLX_PROGRAMS "Build the programs as well as the library" ON)
option(RLX_TESTS "Build the tests" ON)

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Asserts stay on: they guard our own invariants and sit on no hot path.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
if(NOT APPLE)
  add_link_options(LINKER:--gc-sections)
endif()

set(RLX_SANITIZE "" CACHE STRING "What -fsanitize= gets, such as address,undefined")
if(RLX_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=${RLX_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${RLX_SANITIZE})
elseif(LINUX)
  # The machines that run a package may have an older libstdc++ than its compiler's.
  add_link_options(-static-libstdc++ -static-libgcc)
endif()

# Includes name their path from the root. Generated headers mirror that path.
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR})

if(SKBUILD)
  # A wheel's programs go to its environment's bin directory.
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_DATA_DIR}/bin)
  set(CMAKE_INSTALL_LIBDIR ${SKBUILD_NULL_DIR})
  set(CMAKE_INSTALL_INCLUDEDIR ${SKBUILD_NULL_DIR})
endif()
include(GNUInstallDirs)
include(tools/cmake/Libraries.cmake)
if(RLX_COMPILER)
  include(tools/cmake/Mlir.cmake)
endif()
add_subdirectory(runtime)
if(RLX_SANITIZE)
  # That check reads the bytes before a callee, and a kernel may start a mapping.
  target_compile_options(RlxCpu PRIVATE -fno-sanitize=function)
endif()
if(RLX_COMPILER)
  add_subdirectory(dialects)
  add_subdirectory(lib)
endif()
if(RLX_PROGRAMS)
  add_subdirectory(tools)
endif()
if(RLX_TESTS)
  add_subdirectory(test)
endif()
include(tools/cmake/Unity.cmake)
include(tools/cmake/Packages.cmake)
