#pragma once

#include <nlohmann/json.hpp>

namespace rlx {

/// Keys keep their order, which reports and chat templates show.
using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a name or a token may have, become U+FFFD.
inline std::string toCompactJson(const Json &json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// The same, indented and ending in a newline.
inline std::string toIndentedJson(const Json &json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace rlx
