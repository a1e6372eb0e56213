#include "rlx/chat.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"
#include "tools/rlx/TextInput.h"

#include <fmt/format.h>

namespace rlx::tool {
namespace {

std::vector<int32_t> encodeStandardInput(const TokenizeOptions &options) {
  const auto vocabulary =
      createHandle(rlx_vocabulary_open, rlx_artifact_free, toC(options.file),
                   toC(options.preTokenizer));
  if (options.chat)
    return collectTokens(rlx_tokenize_chat, vocabulary.get(),
                         readStandardInput());
  return collectTokens(rlx_tokenize, vocabulary.get(), readStandardInput(),
                       (options.noBos ? RLX_NO_BOS : 0) |
                           (options.special ? RLX_SPECIAL : 0));
}

} // namespace

void tokenize(const TokenizeOptions &options) {
  print(fmt::format("[{}]\n", fmt::join(encodeStandardInput(options), ", ")));
}

} // namespace rlx::tool
