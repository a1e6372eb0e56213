#pragma once

#include "runtime/Server/ActiveRequest.h"

namespace rlx::server {

struct RequestLogEntry {
  int status;
  /// 0 if the request has no valid key.
  size_t keyNumber = 0;
  /// Null unless the request reached an engine.
  const ActiveRequest *active = nullptr;
  /// Null unless it failed.
  const HttpError *error = nullptr;
  /// A JSON string, if bodies are logged. Otherwise empty.
  std::string_view quotedBody;
};

/// It has no character that could control a terminal.
std::string toAsciiJson(const Json &json);
/// One line of JSON.
std::string formatRequestLog(Connection &connection,
                             const RequestLogEntry &entry);

} // namespace rlx::server
