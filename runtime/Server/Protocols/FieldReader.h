#pragma once

#include "runtime/Server/Http/HttpError.h"
#include "runtime/Support/Json.h"

#include <optional>
#include <set>

namespace rlx::server {

/// Parses a request's JSON. A lone surrogate, which JavaScript writes for a
/// truncated string, becomes U+FFFD. Throws `Error`, whose message starts with
/// `subject`.
Json parseRequestJson(std::string text, std::string_view subject);

/// Validates the fields of a JSON object and replaces each with null, so that
/// `listUnreadFields` finds the rest. As in OpenAI's API, null means absent.
/// Every method throws `HttpError` for an invalid field.
class FieldReader {
public:
  /// `path` names the object in messages; it is empty for the request itself.
  FieldReader(Json &object, std::string path);

  std::string getPath(const std::string &key) const {
    return path.empty() ? key : path + "." + key;
  }
  [[noreturn]] void reject(const std::string &key,
                           const std::string &problem) const;
  /// Null if it is absent.
  const Json &peek(const std::string &key) const { return find(key); }
  bool has(const std::string &key) const { return !peek(key).is_null(); }
  Json take(const std::string &key);

  std::optional<std::string> readString(const std::string &key);
  std::string readRequiredString(const std::string &key);
  /// One of `values`, or "" if it is absent.
  std::string readEnum(const std::string &key,
                       std::initializer_list<std::string_view> values);
  bool readBool(const std::string &key, bool defaultValue = false);
  std::optional<int64_t> readInteger(const std::string &key, int64_t minimum,
                                     int64_t maximum);
  std::optional<float> readNumber(const std::string &key, double minimum,
                                  double maximum);
  /// An absent object has no fields.
  FieldReader readObject(const std::string &key);
  /// Calls `read` for each object in a list, which may be absent.
  void readObjects(const std::string &key,
                   const std::function<void(FieldReader &)> &read);

  /// Accepts fields that cannot change the response.
  void ignore(std::initializer_list<const char *> keys);
  /// Discards the whole object, which `listUnreadFields` reports as `name`.
  void skip(const std::string &name) { *object = {{name, true}}; }
  /// Accepts only `neutral`, the value that has no effect.
  void requireNeutral(const std::string &key, const Json &neutral);

private:
  Json &find(const std::string &key) const;

  Json *object;
  std::string path;
};

/// The paths of some fields of `request` that no reader has taken, such as
/// "messages[].id".
std::set<std::string> listUnreadFields(const Json &request);

} // namespace rlx::server
