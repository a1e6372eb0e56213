find_package(nlohmann_json REQUIRED)
rlx_subdirectories()
rlx_library(RlxChat OPTIMIZE O1 RlxJinja)
target_link_libraries(RlxChat PRIVATE nlohmann_json::nlohmann_json)
