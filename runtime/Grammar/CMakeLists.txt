include(${PROJECT_SOURCE_DIR}/tools/cmake/XGrammar.cmake)
rlx_library(RlxGrammar OPTIMIZE O1 RlxOutputParsers RlxText XGrammar)
# XGrammar calls WorkLimit.cpp and XGrammarBindings.cpp.
target_link_libraries(XGrammar INTERFACE RlxGrammar)
