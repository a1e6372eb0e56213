#pragma once

#include "runtime/Chat/OutputParsers/Message.h"
#include "runtime/Server/Generation/Request.h"
#include "runtime/Server/Generation/ServedModel.h"

namespace rlx::server {

struct ChatPrompt {
  std::vector<int32_t> tokens;
  /// How to parse the reply. Its tools are those that may be called.
  OutputParserConfig parserConfig;
};

/// Applies the model's chat template. Throws `Error`.
ChatPrompt renderConversation(const ServedModel &model,
                              Conversation conversation);

} // namespace rlx::server
