add_executable(decode-rate decode_rate.c)
target_link_libraries(decode-rate PRIVATE RlxShared)
set_target_properties(decode-rate PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
