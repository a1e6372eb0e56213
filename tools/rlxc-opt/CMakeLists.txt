if(RLX_COMPILER)
  add_executable(rlxc-opt Main.cpp)
  target_link_libraries(rlxc-opt PRIVATE RlxPipeline)
endif()
