#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rlx::utf8 {

enum class Status : uint8_t { Valid, Unfinished, Invalid };

struct Character {
  /// If it is not valid, the bytes that one U+FFFD would replace.
  size_t size;
  Status status;
};

/// The first character of `text`, which is not empty.
inline Character first(std::string_view text) {
  auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80)
    return {1, Status::Valid};
  if (lead < 0xc2 || lead > 0xf4)
    return {1, Status::Invalid};
  size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values
  // past U+10FFFF.
  int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t index = 1; index < size; ++index, low = 0x80, high = 0xbf) {
    if (index == text.size())
      return {index, Status::Unfinished};
    auto byte = static_cast<unsigned char>(text[index]);
    if (byte < low || byte > high)
      return {index, Status::Invalid};
  }
  return {size, Status::Valid};
}

/// The length of the longest prefix that is valid.
inline size_t getValidPrefixLength(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    Character character = first(text.substr(end));
    if (character.status != Status::Valid)
      break;
    end += character.size;
  }
  return end;
}

/// SentencePiece writes a space as U+2581, and cannot tell the two apart.
inline std::string unescapeSpaces(std::string_view text) {
  constexpr std::string_view kEscape = "\u2581";
  std::string out;
  for (size_t at; (at = text.find(kEscape)) != std::string_view::npos;) {
    out.append(text.substr(0, at)).push_back(' ');
    text.remove_prefix(at + kEscape.size());
  }
  out.append(text);
  return out;
}

} // namespace rlx::utf8
