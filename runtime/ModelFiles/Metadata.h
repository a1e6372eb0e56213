#pragma once

#include "runtime/Support/JsonLimits.h"

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rlx {

/// Checked access to a GGUF's keys or to a JSON object. `T` is bool, int64_t,
/// double, std::string, Metadata, or a vector of one of the last four. A value
/// of another type is an `Error` that names its key.
class Metadata {
public:
  Metadata();
  explicit Metadata(nlohmann::json object);

  /// Empty if the key is absent or null. A scalar reads as a vector of one.
  template <typename T>
  std::optional<T> find(std::string_view key) const;

  template <typename T>
  T get(std::string_view key) const {
    if (std::optional<T> value = find<T>(key))
      return *std::move(value);
    fail("'{}{}' is missing", path, key);
  }

  bool has(std::string_view key) const;
  std::vector<std::string> keys() const;
  const nlohmann::json &json() const { return *object; }

private:
  template <typename T>
  T convert(const nlohmann::json &value, std::string_view key) const;

  std::shared_ptr<const nlohmann::json> object;
  /// The prefix of this object's keys in error messages.
  std::string path;
};

/// Throws `Error` unless `text` is a JSON object.
Metadata parseJsonObject(std::span<const std::byte> text,
                         size_t maxValueCount = JsonLimits().values);

} // namespace rlx
