#include "runtime/Server/Generation/TokenSetFilter.h"

#include <algorithm>

namespace rlx::server {
namespace {

using TokenMask = std::vector<uint32_t>;

struct TokenSetFilter {
  /// The mask of the next `remainingCount` tokens, which has no stop token.
  TokenMask earlyMask;
  int32_t remainingCount;
  /// The mask of later tokens. Empty if it would have every token.
  TokenMask lateMask;
};

void setTokenBit(TokenMask &mask, int32_t token, bool isAllowed) {
  const uint32_t bit = 1U << token % 32;
  mask[token / 32] =
      isAllowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

} // namespace

rlx_token_filter createTokenSetFilter(const ServedModel &model,
                                      const Request &request) {
  const std::vector<int32_t> &allowedTokens = request.sampling.allowedTokens;
  if (allowedTokens.empty() && request.stop.minTokenCount == 0)
    return {};
  const int32_t vocabularySize = model.getInfo().vocabulary;
  TokenMask mask((vocabularySize + 31) / 32, allowedTokens.empty() ? ~0U : 0);
  mask.back() &= ~0U >> (mask.size() * 32 - vocabularySize);
  for (const int32_t token : allowedTokens)
    setTokenBit(mask, token, true);
  auto filter = std::make_unique<TokenSetFilter>(
      mask, request.stop.minTokenCount,
      allowedTokens.empty() ? TokenMask() : mask);
  for (const auto *tokens : {&model.stopTokens, &request.stop.tokens})
    for (const int32_t token : *tokens)
      setTokenBit(filter->earlyMask, token, false);
  if (filter->remainingCount > 0 &&
      std::ranges::none_of(filter->earlyMask, std::identity()))
    fail("min_tokens cannot be met, since every allowed token ends the reply");
  return {
      .fill_mask = [](void *user, uint32_t *output) -> int32_t {
        const auto &self = *static_cast<TokenSetFilter *>(user);
        const TokenMask &current =
            self.remainingCount > 0 ? self.earlyMask : self.lateMask;
        std::ranges::copy(current, output);
        return !current.empty();
      },
      .accept =
          [](void *user, int32_t) {
            --static_cast<TokenSetFilter *>(user)->remainingCount;
          },
      .free = [](void *user) { delete static_cast<TokenSetFilter *>(user); },
      .user = filter.release()};
}

} // namespace rlx::server
