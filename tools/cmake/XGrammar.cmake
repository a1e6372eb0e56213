# XGrammar, from the C++ sources in its Python source package.
set(xgrammarVersion 0.2.9)
set(xgrammarSha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(RLX_DOWNLOAD_DIRECTORY ${PROJECT_BINARY_DIR}/downloads CACHE PATH
    "Where XGrammar's source package is, or is downloaded to")

set(archive ${RLX_DOWNLOAD_DIRECTORY}/xgrammar-${xgrammarVersion}.tar.gz)
if(NOT EXISTS ${archive})
  message(STATUS "Downloading XGrammar ${xgrammarVersion} with pip")
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  # An environment of its own, since a system's Python may have no pip, and a wheel's
  # build hides it.
  set(venv ${CMAKE_CURRENT_BINARY_DIR}/pip)
  set(isolated ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PIP_BUILD_TRACKER)
  file(WRITE ${venv}/requirements.txt
       "xgrammar==${xgrammarVersion} --hash=sha256:${xgrammarSha256}\n")
  execute_process(COMMAND ${isolated} ${Python3_EXECUTABLE} -m venv ${venv}
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(
    COMMAND ${isolated} ${venv}/bin/python -m pip download --quiet --disable-pip-version-check
            --no-deps --no-binary xgrammar --requirement ${venv}/requirements.txt
            --dest ${RLX_DOWNLOAD_DIRECTORY}
    COMMAND_ERROR_IS_FATAL ANY)
  file(REMOVE_RECURSE ${venv})
endif()

include(FetchContent)
# Its own CMakeLists.txt builds every front end, with LTO and -Werror.
FetchContent_Declare(xgrammar URL ${archive} URL_HASH SHA256=${xgrammarSha256}
                     SOURCE_SUBDIR none)
FetchContent_MakeAvailable(xgrammar)
set(XGRAMMAR_DIRECTORY ${xgrammar_SOURCE_DIR} CACHE INTERNAL "")
# The licence of the JSON library that it bundles is that file's first comment.
file(READ ${xgrammar_SOURCE_DIR}/3rdparty/picojson/picojson.h notice LIMIT 2000)
string(REGEX REPLACE "#pragma.*" "" notice "${notice}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/picojson.copyright CONTENT "${notice}")

# Copies a source, and inserts a call for each ANCHOR BYTES pair that counts an allocation of
# BYTES before the statement that starts with ANCHOR. See runtime/Grammar/WorkLimit.h.
function(rlx_count_allocations source)
  file(READ ${xgrammar_SOURCE_DIR}/cpp/${source} code)
  while(ARGN)
    list(POP_FRONT ARGN anchor bytes)
    string(FIND "${code}" "${anchor}" offset)
    if(offset EQUAL -1)
      message(FATAL_ERROR "XGrammar's ${source} has no '${anchor}'")
    endif()
    string(REPLACE "${anchor}" "rlx::grammar::WorkLimit::countAllocation(${bytes}); ${anchor}"
           code "${code}")
  endwhile()
  file(CONFIGURE OUTPUT patched/${source} CONTENT "@code@" @ONLY)
endfunction()
# The sizes include the tables that later passes keep for each rule, state and edge.
rlx_count_allocations(grammar_builder.cc
  "grammar_->grammar_expr_indptr_.push_back(" "16 + 8 * grammar_expr.data_len"
  "grammar_->rules_.push_back(" 512)
rlx_count_allocations(fsm.cc "edges_.emplace_back()" 64 "edges_[from].push_back({min" 32)
rlx_count_allocations(grammar_compiler.cc
  "compiled_grammar_impl->adaptive_token_mask_cache[state] ="
  "256 + MemorySize(cur_adaptive_token_mask_cache)")

# Its trie of tokens tests for a substring where it means a prefix, so masking "l>" could mask
# the next token, "ll>", too.
file(READ ${xgrammar_SOURCE_DIR}/cpp/tokenizer_info.cc code)
string(REPLACE "token.find(prefix_stack.top().first)" "token.rfind(prefix_stack.top().first, 0)"
       code "${code}")
file(CONFIGURE OUTPUT patched/tokenizer_info_prefixes.cc CONTENT "@code@" @ONLY)

# The first group runs for each token. The second runs once for each grammar.
set(matcherSources compiled_grammar earley_parser grammar_compiler grammar_matcher)
set(frontEndSources
  fsm fsm_builder grammar grammar_builder grammar_functor grammar_parser grammar_printer
  regex_converter suffix_automata support/recursion_guard testing tokenizer_info_prefixes)
add_library(XGrammar STATIC EXCLUDE_FROM_ALL)
foreach(group matcher frontEnd)
  list(TRANSFORM ${group}Sources REPLACE ".+" "#include <\\0.cc>\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes})
  file(CONFIGURE OUTPUT ${group}.cpp CONTENT
       "#define RLX_IN_XGRAMMAR\n#include \"runtime/Grammar/WorkLimit.h\"\n${includes}")
  target_sources(XGrammar PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${group}.cpp)
endforeach()
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/frontEnd.cpp PROPERTIES
                            COMPILE_OPTIONS -O1)
set_target_properties(XGrammar PROPERTIES
  CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(XGrammar PRIVATE -w)
target_include_directories(XGrammar PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/patched)
target_compile_definitions(XGrammar PUBLIC XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(XGrammar SYSTEM PUBLIC
  ${xgrammar_SOURCE_DIR}/include ${xgrammar_SOURCE_DIR}/cpp
  ${xgrammar_SOURCE_DIR}/3rdparty/dlpack/include ${xgrammar_SOURCE_DIR}/3rdparty/picojson)
