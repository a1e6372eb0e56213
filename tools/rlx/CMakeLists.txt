find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

# Static, so that the programs need only libraries that every system has. macOS has it.
if(APPLE)
  set(libedit edit)
else()
  foreach(part edit tinfo bsd md)
    find_library(LINE_EDITOR_${part} lib${part}.a REQUIRED)
    list(APPEND libedit ${LINE_EDITOR_${part}})
  endforeach()
endif()

# The commands that both programs have. fmt and spdlog are used as headers, so
# that the programs need only libraries that every system has.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/Main.cpp$")
add_library(RlxCommands STATIC ${sources})
target_link_libraries(RlxCommands PUBLIC
  RlxInspect RlxServer CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json
  ${libedit})
target_compile_definitions(RlxCommands PUBLIC RLX_VERSION="${PROJECT_VERSION}")
# These run once, so they are compiled for build time. Not at -O0: the linker hands
# their copies of templates, std::string among them, to the whole program.
rlx_optimize(RlxCommands O1)
# It loops over logits.
set_source_files_properties(Perplexity.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O2)

add_executable(rlx Main.cpp)
target_link_libraries(rlx PRIVATE RlxCommands)
install(TARGETS rlx COMPONENT runtime)
