#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace rlx {

/// Predicts that a sequence repeats what followed an earlier occurrence of its
/// suffix. It reads only its own sequence, so no request's timing depends on
/// another's text.
///
/// Each generated token shows whether the last prediction was right, whether or
/// not a step verified it. So measuring the acceptance rate costs no step.
class NgramDrafter {
public:
  /// Takes in the new end of `tokens`, whose first `promptLength` are the
  /// prompt.
  void update(std::span<const int32_t> tokens, size_t promptLength);

  bool hasMatch() const { return matchLength > 0; }
  /// The next `count` tokens. Requires `hasMatch`.
  std::vector<int32_t> propose(std::span<const int32_t> tokens,
                               size_t count) const;
  /// The probability that the draft at `index` is right if those before it are.
  float getAcceptanceRate(int32_t index) const;

private:
  /// The suffix lengths that are looked up, longest first.
  static constexpr std::array kNgramLengths{8, 4, 2};
  static constexpr int32_t kMaxMatchLength = 24;

  void appendToken(std::span<const int32_t> history, bool isGenerated);
  /// The end of the latest occurrence of a suffix, or 0.
  int32_t &getEntry(std::span<const int32_t> suffix);
  static size_t getBucket(int32_t length);

  /// A hash table without keys. An entry is checked against the tokens.
  std::vector<int32_t> table;
  size_t indexedLength = 0;
  /// The sequence's last `matchLength` tokens also precede `matchEnd`.
  int32_t matchEnd = 0;
  int32_t matchLength = 0;
  /// Moving averages, for match lengths from 2, 4, 8 and 16. They start where a
  /// long match alone is worth verifying.
  std::array<float, 4> acceptanceRates{0.2F, 0.5F, 0.75F, 0.85F};
};

} // namespace rlx
