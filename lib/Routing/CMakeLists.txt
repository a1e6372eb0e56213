find_package(nlohmann_json REQUIRED)
rlx_mlir_library(RlxRouting RlxFormat nlohmann_json::nlohmann_json)
