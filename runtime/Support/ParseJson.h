#pragma once

#include "runtime/Support/JsonLimits.h"

#include <nlohmann/json.hpp>

namespace rlx {

/// For untrusted text. Throws `Error`, whose message starts with `subject`.
template <typename Json>
Json parseJsonWithLimits(const JsonLimits &limits, std::string_view text,
                         std::string_view subject) {
  checkJsonLimits(text, subject, limits);
  try {
    return Json::parse(text);
  } catch (const nlohmann::json::exception &error) {
    // It starts with the exception's name, and quotes a token of any length.
    const std::string_view cause = error.what();
    fail("{} is not valid JSON:{}", subject,
         cause.substr(cause.find(']') + 1, 200));
  }
}

} // namespace rlx
