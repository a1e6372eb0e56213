// The metadata keys that an importer may leave unread. Any other unread key is
// rejected.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>

namespace rlx {

enum class KeyScope : uint8_t {
  /// A GGUF key that does not start with the architecture's name.
  GgufGlobal,
  /// One that does, with that prefix removed.
  GgufArchitecture,
  /// config.json, with `text_config` and the rope parameters flattened.
  ModelConfig,
  /// generation_config.json.
  GenerationConfig
};

/// Whether `key` with `value` cannot affect the text that the model generates.
bool isHarmlessKey(KeyScope scope, const std::string &key,
                   const nlohmann::json &value);
/// Whether `key` has a rule in `scope`, whatever its value.
bool isKnownKey(KeyScope scope, const std::string &key);

/// `glob` is a shell pattern.
bool matchesGlob(const std::string &glob, const std::string &key);

} // namespace rlx
