if(NOT RLX_PROGRAMS)
  return()
endif()

find_package(nlohmann_json REQUIRED)
find_path(BEAST_HEADERS boost/beast/http/basic_parser.hpp REQUIRED)
find_path(EVENT_HEADERS event2/event.h REQUIRED)
# Static, so that the programs need only libraries that every system has.
foreach(part pthreads core)
  find_library(EVENT_${part} libevent_${part}.a REQUIRED)
  list(APPEND libevent ${EVENT_${part}})
endforeach()

# #embed is not C++23.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ChatPage.html)
file(READ ChatPage.html chatPage)
file(CONFIGURE OUTPUT ChatPage.h @ONLY CONTENT [[
#pragma once
namespace rlx::server {
constexpr const char *kChatPage = R"html(@chatPage@)html";
}
]])

# The model dominates the run time, so -O1 shortens the build. At -O0 the linker
# would use these unoptimised JSON template instances in the whole program.
rlx_library(RlxServer OPTIMIZE O1 RlxApi RlxOutputParsers nlohmann_json::nlohmann_json ${libevent})
rlx_add_nested_sources(RlxServer)
target_include_directories(RlxServer SYSTEM PRIVATE ${BEAST_HEADERS} ${EVENT_HEADERS})
set_source_files_properties(Http/RequestParser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
