#pragma once

#include "runtime/Text/Tokenizer.h"

namespace rlx {

/// Applies the chat template to a JSON object of its variables, as
/// `rlx_tokenize_chat` describes. Throws `Error`.
std::vector<int32_t> encodeConversation(const Tokenizer &tokenizer,
                                        std::string_view json);

} // namespace rlx
