#pragma once

#include "runtime/Support/Json.h"

#include <charconv>

namespace rlx {

/// The part of `root` that a JSON Schema's "$ref", such as "#/$defs/Unit",
/// names. Null if there is none, or it is in another document.
inline const Json *resolveJsonReference(const Json &root,
                                        const Json &reference) {
  const auto *uri = reference.get_ptr<const std::string *>();
  if (!uri || !uri->starts_with('#'))
    return nullptr;
  std::string pointer;
  for (size_t index = 1; index < uri->size(); ++index) {
    uint8_t byte = (*uri)[index];
    if (const char *digits = uri->data() + index + 1;
        byte == '%' && index + 2 < uri->size())
      index += std::from_chars(digits, digits + 2, byte, 16).ptr - digits;
    pointer += char(byte);
  }
  try {
    return &root.at(Json::json_pointer(pointer));
  } catch (const Json::exception &) {
    return nullptr;
  }
}

} // namespace rlx
