// Access control: API keys, and which web pages may send requests.
#pragma once

#include "runtime/Server/Http/RequestParser.h"

namespace rlx::server {

struct AccessPolicy {
  /// Throws `HttpError` for a request that a web page may have sent, unless its
  /// origin is allowed. Returns that origin, or "" if the request has none.
  std::string_view checkOrigin(const HttpRequest &request) const;
  /// Throws `HttpError` unless the request has one of `keys`, or there are
  /// none. Returns the key's number, from 1, or 0 if there are none.
  size_t checkApiKey(const HttpRequest &request) const;

  std::vector<std::string> keys;
  /// Each is "scheme://host[:port]" in lower case, or "*".
  std::vector<std::string> allowedOrigins;
  /// Whether the server has a chat page, whose origin is then allowed.
  bool hasChatPage = false;
};

} // namespace rlx::server
