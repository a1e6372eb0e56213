rlx_library(RlxApi RlxChat RlxCpu RlxCuda RlxEngine RlxGrammar RlxModelFiles RlxMetal RlxText)
target_include_directories(RlxApi PUBLIC ${PROJECT_SOURCE_DIR}/runtime/include)
