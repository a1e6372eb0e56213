rlx_library(RlxOutputParsers OPTIMIZE O1 RlxSupport nlohmann_json::nlohmann_json)
