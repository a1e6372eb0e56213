find_package(Catch2 2 REQUIRED)

# Name.cpp becomes the program bin/unit/Name, so that working on one test builds
# one test. A test that includes from lib/ or dialects/ needs the compiler.
rlx_libraries_below(runtimeLibraries ${PROJECT_SOURCE_DIR}/runtime)

add_custom_target(unit-tests)
file(GLOB tests CONFIGURE_DEPENDS *.cpp)
foreach(test ${tests})
  cmake_path(GET test STEM name)
  file(STRINGS ${test} usesCompiler REGEX "^#include \"(lib|dialects)/")
  file(STRINGS ${test} usesFakes REGEX "^#include \"test/Support/Fakes/")
  if((usesCompiler OR usesFakes) AND NOT RLX_COMPILER)
    continue()
  endif()
  add_executable(${name} ${test})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain ${runtimeLibraries})
  if(usesFakes)
    target_link_libraries(${name} PRIVATE RlxFakes)
  endif()
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE RLX_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/unit)
  add_dependencies(unit-tests ${name})
endforeach()

if(RLX_COMPILER)
  # No more of the compiler, or `tools/dev sanitize` would instrument all of it.
  target_link_libraries(RoutingTest PRIVATE RlxCommands RlxRouting)
  target_link_libraries(ModelBuilderTest PRIVATE RlxImport)
endif()
if(TARGET RlxEmulator)
  target_link_libraries(EmulatorTest PRIVATE RlxEmulator)
  target_compile_definitions(EmulatorTest PRIVATE RLX_HAS_EMULATOR)
endif()
