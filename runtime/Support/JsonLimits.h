#pragma once

#include "runtime/Support/Error.h"

#include <vector>

namespace rlx {

struct JsonLimits {
  /// Copying, comparing and printing a tree recurse.
  size_t depth = 64;
  /// In one object. One that keeps its keys in order searches them all.
  size_t keys = 1024;
  /// In all, at up to 100 bytes of memory each. The largest real tokenizer.json
  /// has about 2 million.
  size_t values = size_t{1} << 22;
};

/// The offset of the quote that closes the one at `offset`, or an offset past
/// the text.
inline size_t findJsonStringEnd(std::string_view text, size_t offset) {
  for (++offset; offset < text.size() && text[offset] != '"'; ++offset)
    offset += text[offset] == '\\';
  return offset;
}

/// Rejects JSON that exceeds `limits`, in one pass that stores no values. Text
/// that is not JSON may pass. `subject` starts the message.
inline void checkJsonLimits(std::string_view text, std::string_view subject,
                            const JsonLimits &limits) {
  std::vector<size_t> keys;
  size_t values = 0;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    const char byte = text[offset];
    const bool isOpeningBracket = byte == '[' || byte == '{';
    if ((isOpeningBracket || byte == ',') && ++values > limits.values)
      fail("{} has more than {} values", subject, limits.values);
    if (byte == '"') {
      offset = findJsonStringEnd(text, offset);
    } else if (isOpeningBracket) {
      keys.push_back(0);
      if (keys.size() > limits.depth)
        fail("{} nests more than {} deep", subject, limits.depth);
    } else if (keys.empty()) {
      continue;
    } else if (byte == ']' || byte == '}') {
      keys.pop_back();
    } else if (byte == ':' && ++keys.back() > limits.keys) {
      fail("{} has an object of more than {} keys", subject, limits.keys);
    }
  }
}

} // namespace rlx
