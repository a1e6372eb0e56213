rlx_library(RlxCuda RlxCore ${CMAKE_DL_LIBS})
