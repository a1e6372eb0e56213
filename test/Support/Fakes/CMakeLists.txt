if(RLX_COMPILER)
  rlx_library(RlxFakes OPTIMIZE O0 RlxArtifact RlxApi)
endif()
