find_package(nlohmann_json REQUIRED)
rlx_library(RlxModelFiles RlxFormat RlxText nlohmann_json::nlohmann_json)
