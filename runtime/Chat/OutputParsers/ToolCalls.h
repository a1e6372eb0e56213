// Finds and parses the tool calls in generated text.
#pragma once

#include "runtime/Chat/OutputParsers/Formats.h"
#include "runtime/Chat/OutputParsers/MessageJson.h"
#include "runtime/Support/Strings.h"

namespace rlx::server {

struct ToolCall {
  std::string name;
  /// An object.
  Json arguments;
};

/// The "function" of that name among OpenAI's `tools`, or null.
const Json *findTool(const Json &tools, std::string_view name);

struct CallStart {
  /// The size of the text if no call can start in it.
  size_t offset;
  /// False if the text ends before the markup that opens a call does.
  bool isComplete = false;
};

/// A start tag that the rest of the opening markup does not follow is text.
CallStart findCallStart(const ToolCallFormat &format, std::string_view text);

/// Appends the calls of `tools` in `text` to `calls`, and returns the other
/// text. Everything from the first malformed call onwards is text.
std::string extractToolCalls(const ToolCallFormat &format,
                             std::string_view text, const Json &tools,
                             std::vector<ToolCall> &calls);

} // namespace rlx::server
