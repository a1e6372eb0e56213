// Code point conversions, and the operations that need Unicode's tables.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rlx {

/// `codePoint` is at most U+10FFFF.
std::string encodeUtf8(int32_t codePoint);
/// The first code point of `text`, or -1 if it does not start with valid UTF-8.
int32_t decodeUtf8(std::string_view text);

/// The two-letter name, such as "Lu".
std::string_view getGeneralCategory(int32_t codePoint);

enum class LetterCase : uint8_t { Lower, Upper, Title };

/// Invalid UTF-8 passes through these three unchanged.
std::string mapCase(std::string_view character, LetterCase letterCase);
std::string convertToLowercase(std::string_view text);
std::string normalizeNfc(std::string_view text);

} // namespace rlx
