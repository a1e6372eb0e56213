# A template runs once per request, so -O1 shortens the build at little cost.
rlx_library(RlxJinja OPTIMIZE O1 RlxText)
target_link_libraries(RlxJinja PRIVATE nlohmann_json::nlohmann_json)
