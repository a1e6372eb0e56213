#pragma once

#include "runtime/Server/Generation/Response.h"
#include "runtime/Server/Protocols/Adapters.h"

namespace rlx::server {

/// A path that takes a POST.
struct Endpoint {
  std::string_view path;
  Adapter *adapter;
  /// Whether its requests usually run the model.
  bool isGenerative = true;
};

std::span<const Endpoint> getEndpoints();
/// Null if there is none.
const Endpoint *findEndpoint(std::string_view path);

/// The error object of the protocol to which `path` belongs.
Json describeError(std::string_view path, const HttpError &error);

struct ParsedRequest {
  size_t modelIndex = 0;
  /// Null if `body` is the whole response.
  std::unique_ptr<Response> response;
  std::string body;
  std::set<std::string> unknownFields;
};

/// Does all the work that precedes generation, which may take seconds.
/// Thread-safe. Throws `Error`.
ParsedRequest parseRequest(const ModelList &list, const Endpoint &endpoint,
                           std::string body);

} // namespace rlx::server
