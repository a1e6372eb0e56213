#include "runtime/Chat/Jinja/Text.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"

namespace rlx::jinja {

void checkValueSize(size_t byteCount) {
  if (byteCount > kMaxValueBytes)
    fail("a value or the output exceeds the limit of {} MiB",
         kMaxValueBytes >> 20);
}

Text::Text(std::string_view text, bool isUntrusted)
    : bytes(text), untrustedMask(text.size(), isUntrusted ? 1 : 0) {}

Text Text::substr(size_t offset, size_t count) const {
  Text result;
  result.bytes = bytes.substr(offset, count);
  result.untrustedMask = untrustedMask.substr(offset, count);
  return result;
}

Text &Text::operator+=(const Text &other) {
  checkValueSize(size() + other.size());
  bytes += other.bytes;
  untrustedMask += other.untrustedMask;
  return *this;
}

Text Text::repeat(int64_t count) const {
  Text result;
  for (; count > 0 && size() > 0; --count)
    result += *this;
  return result;
}

std::vector<uint32_t> Text::getCharacterOffsets() const {
  std::vector<uint32_t> offsets{0};
  for (size_t offset = 0; offset < size(); offsets.push_back(offset))
    offset += utf8::first(std::string_view(bytes).substr(offset)).size;
  return offsets;
}

int64_t Text::getCharacterCount() const {
  return std::ssize(getCharacterOffsets()) - 1;
}

std::string_view stripLeft(std::string_view text, std::string_view characters) {
  while (!text.empty()) {
    const size_t size = utf8::first(text).size;
    if (!characters.contains(text.substr(0, size)))
      break;
    text.remove_prefix(size);
  }
  return text;
}

std::string_view stripRight(std::string_view text,
                            std::string_view characters) {
  while (!text.empty()) {
    size_t start = text.size() - 1;
    while (start > 0 && (text[start] & 0xc0) == 0x80)
      --start;
    if (!characters.contains(text.substr(start)))
      break;
    text = text.substr(0, start);
  }
  return text;
}

Text convertCase(const Text &text, LetterCase letterCase) {
  return text.transformCharacters([&](std::string_view character) {
    return mapCase(character, letterCase);
  });
}

Text escapeHtml(const Text &text) {
  return text.transformCharacters([](std::string_view character) {
    constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;",
                                              "&#34;"};
    const size_t index = std::string_view("&<>'\"").find(character);
    return index == std::string_view::npos ? character : kEntities[index];
  });
}

Text padText(const Text &text, int64_t width, char alignment,
             const Text &fill) {
  const int64_t count = std::max<int64_t>(width, 0) - text.getCharacterCount();
  const int64_t leftCount = alignment == '>'   ? count
                            : alignment == '^' ? count / 2
                                               : 0;
  Text result = fill.repeat(leftCount);
  result += text;
  return result += fill.repeat(count - leftCount);
}

} // namespace rlx::jinja
