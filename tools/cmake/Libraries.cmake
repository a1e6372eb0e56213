find_package(Threads REQUIRED)
find_program(FLATC flatc REQUIRED)

# What must be made before a source can be parsed.
add_custom_target(headers)
add_custom_target(generated-headers)
add_dependencies(headers generated-headers)
# The source of a target that only precompiles headers.
file(CONFIGURE OUTPUT Empty.cpp CONTENT "")

# By path, since a Mac's compiler does not search Homebrew's directories.
find_path(PACKAGE_HEADERS flatbuffers/flatbuffers.h REQUIRED)
include_directories(SYSTEM ${PACKAGE_HEADERS})

# GCC accepts a precompiled header only at the optimisation level that built it.
set(RLX_COMMON_HEADERS
  <algorithm> <chrono> <filesystem> <format> <functional> <future> <map> <ranges>
  <sstream> <flatbuffers/flatbuffers.h> <nlohmann/json.hpp>)
foreach(level O0 O1 O2)
  add_library(CommonHeaders${level} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/Empty.cpp)
  target_compile_options(CommonHeaders${level} PRIVATE -${level})
  target_precompile_headers(CommonHeaders${level} PRIVATE ${RLX_COMMON_HEADERS})
  add_dependencies(headers CommonHeaders${level})
endforeach()

# Compiles `target` at O0, O1 or O2, with the common headers precompiled.
function(rlx_optimize target level)
  target_compile_options(${target} PRIVATE -${level})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    # The headers are precompiled for libraries, and -fPIE would reject them.
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  target_precompile_headers(${target} REUSE_FROM CommonHeaders${level})
endfunction()

# A static library of the sources in the current directory.
function(rlx_plain_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# rlx_library(NAME [OPTIMIZE O0|O1|O2] DEPENDENCY...): the same, at O2 by default.
function(rlx_library name)
  cmake_parse_arguments(arg "" OPTIMIZE "" OPTIMIZE O2 ${ARGN})
  rlx_plain_library(${name} ${arg_UNPARSED_ARGUMENTS})
  rlx_optimize(${name} ${arg_OPTIMIZE})
endfunction()

# Adds to `target` the sources in each directory directly below the current one.
function(rlx_add_nested_sources target)
  file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
  target_sources(${target} PRIVATE ${sources})
endfunction()

# Every directory below the current one that has a CMakeLists.txt.
function(rlx_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH directory)
    add_subdirectory(${directory})
  endforeach()
endfunction()

# Generates Name_generated.h for each Name.fbs in the current directory.
function(rlx_schemas target)
  file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
  foreach(schema ${schemas})
    cmake_path(GET schema STEM stem)
    list(APPEND headers ${CMAKE_CURRENT_BINARY_DIR}/${stem}_generated.h)
  endforeach()
  add_custom_command(
    OUTPUT ${headers}
    COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
            -o ${CMAKE_CURRENT_BINARY_DIR} ${schemas}
    DEPENDS ${schemas})
  add_custom_target(${target}Schemas DEPENDS ${headers})
  add_dependencies(${target} ${target}Schemas)
  add_dependencies(generated-headers ${target}Schemas)
endfunction()

# Sets `result` to the static libraries defined in `directory` and below it.
function(rlx_libraries_below result directory)
  set(found)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND found ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child ${children})
    rlx_libraries_below(below ${child})
    list(APPEND found ${below})
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()
