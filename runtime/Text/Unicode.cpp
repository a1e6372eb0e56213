#include "runtime/Text/Unicode.h"

#include "runtime/Support/Utf8.h"

#include <utf8proc.h>

#include <array>
#include <map>
#include <span>
#include <vector>

namespace rlx {
namespace {

/// It composes with nothing before it, but utf8proc 2.8 drops it after a
/// syllable.
constexpr int32_t kJamoOYae = 0x11a7;

/// `utf8proc_map` does all this, but in time quadratic in a run of marks.
class NfcComposer {
public:
  void add(int32_t codePoint) {
    // No canonical decomposition is longer.
    std::array<int32_t, 4> parts{};
    const auto count = utf8proc_decompose_char(
        codePoint, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    for (const int32_t part : std::span(parts).first(count)) {
      if (const int combiningClass =
              utf8proc_get_property(part)->combining_class) {
        marks[combiningClass].push_back(part);
      } else {
        flushMarks();
        codePoints.push_back(part);
      }
    }
  }

  void flushTo(std::string &result) {
    flushMarks();
    // `utf8proc_reencode` writes in place and appends a NUL.
    codePoints.push_back(0);
    const auto size = utf8proc_reencode(
        codePoints.data(), std::ssize(codePoints) - 1,
        utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    result.append(reinterpret_cast<const char *>(codePoints.data()), size);
    codePoints.clear();
  }

private:
  void flushMarks() {
    for (const auto &[_, sameClassMarks] : marks)
      codePoints.append_range(sameClassMarks);
    marks.clear();
  }

  std::vector<int32_t> codePoints;
  /// The marks that follow `codePoints`, by combining class.
  std::map<int, std::vector<int32_t>> marks;
};

} // namespace

std::string encodeUtf8(int32_t codePoint) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.data(),
          bytes.data() + utf8proc_encode_char(codePoint, bytes.data())};
}

int32_t decodeUtf8(std::string_view text) {
  int32_t codePoint = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t *>(text.data()),
                   std::ssize(text), &codePoint);
  return codePoint;
}

std::string_view getGeneralCategory(int32_t codePoint) {
  return utf8proc_category_string(codePoint);
}

std::string mapCase(std::string_view character, LetterCase letterCase) {
  const int32_t codePoint = decodeUtf8(character);
  if (codePoint < 0)
    return std::string(character);
  // The common mappings that change the length.
  if (letterCase == LetterCase::Lower)
    return codePoint == 0x130 ? "i\u0307"
                              : encodeUtf8(utf8proc_tolower(codePoint));
  if (codePoint == 0xdf)
    return letterCase == LetterCase::Upper ? "SS" : "Ss";
  return encodeUtf8(letterCase == LetterCase::Upper
                        ? utf8proc_toupper(codePoint)
                        : utf8proc_totitle(codePoint));
}

std::string convertToLowercase(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t size = utf8::first(text).size;
    result += mapCase(text.substr(0, size), LetterCase::Lower);
    text.remove_prefix(size);
  }
  return result;
}

std::string normalizeNfc(std::string_view text) {
  std::string result;
  NfcComposer composer;
  while (!text.empty()) {
    int32_t codePoint = 0;
    const auto size =
        utf8proc_iterate(reinterpret_cast<const uint8_t *>(text.data()),
                         std::ssize(text), &codePoint);
    const bool isValid = size > 0;
    if (!isValid || codePoint == kJamoOYae)
      composer.flushTo(result);
    if (isValid)
      composer.add(codePoint);
    else
      result += text.front();
    text.remove_prefix(isValid ? size : 1);
  }
  composer.flushTo(result);
  return result;
}

} // namespace rlx
