// Serves models over HTTP. It uses the runtime through the C API alone.
#pragma once

#include "rlx/engine.h"
#include "runtime/Server/Http/Access.h"
#include "runtime/Server/Http/Address.h"

#include <functional>

namespace rlx::server {

struct ModelSettings {
  const rlx_artifact *artifact;
  rlx_engine *engine;
  std::string name;
  int64_t fileBytes;
};

enum class RequestLogLevel : uint8_t {
  Off,
  /// No text of a prompt or of a reply.
  Summary,
  /// Each request's body too.
  Full
};

struct Settings {
  Address address;
  AccessPolicy access;
  std::vector<ModelSettings> models;
  /// If false, there is one model, and a request may give any name.
  bool requiresModelName;
  /// How many choices may wait for a slot of each model.
  int32_t queueLength;
  RequestLogLevel requestLogLevel;
  /// These run on the HTTP thread, so they must not block.
  std::function<void(std::string_view)> logInfo;
  std::function<void(std::string_view)> logWarning;
};

/// Serves until SIGTERM or SIGINT, and then until every request is answered.
void serve(const Settings &settings);

} // namespace rlx::server
