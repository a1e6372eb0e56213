#include "runtime/Chat/OutputParsers/Formats.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Strings.h"

#include <array>

namespace rlx::server {
namespace {

constexpr std::array kReasoningFormats = {
    ReasoningFormat{"<seed:think>", "</seed:think>"},
    ReasoningFormat{"<mm:think>", "</mm:think>"},
    ReasoningFormat{"<ifm|think>", "</ifm|think>"},
    ReasoningFormat{"[THINK]", "[/THINK]"},
    ReasoningFormat{"<|START_THINKING|>", "<|END_THINKING|>"},
    ReasoningFormat{"<think>", "</think>"},
    ReasoningFormat{"<|channel>thought", "<channel|>"}};

/// Templates with these have another syntax inside the tags of a known format.
constexpr std::array kUnsupportedSignatures = {"]<]minimax[>[", "<param name="};

/// The first match wins.
constexpr std::array kToolCallFormats = {
    // Seed-OSS
    ToolCallFormat{.signature = "<seed:tool_call>",
                   .syntax = ArgumentSyntax::Tagged,
                   .startTag = "<seed:tool_call>",
                   .callStart = "<seed:tool_call>\n<function=",
                   .nameEnd = ">\n",
                   .callEnd = "</function>\n</seed:tool_call>",
                   .parameter = {"<parameter=", ">", "</parameter>"}},
    // Qwen3-Coder and Qwen3.5
    ToolCallFormat{.signature = "<parameter=",
                   .syntax = ArgumentSyntax::Tagged,
                   .startTag = "<tool_call>",
                   .fallbackStartTag = "<function=",
                   .callStart = "<tool_call>\n<function=",
                   .nameEnd = ">\n",
                   .callEnd = "</function>\n</tool_call>",
                   .parameter = {"<parameter=", ">", "</parameter>", "\n"}},
    // GLM
    ToolCallFormat{
        .signature = "<arg_key>",
        .syntax = ArgumentSyntax::Tagged,
        .startTag = "<tool_call>",
        .callStart = "<tool_call>",
        .nameEnd = "\n",
        .callEnd = "</tool_call>",
        .parameter = {"<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"}},
    // MiniMax-M2
    ToolCallFormat{.signature = "<minimax:tool_call>",
                   .syntax = ArgumentSyntax::Tagged,
                   .startTag = "<minimax:tool_call>",
                   .sectionStart = "<minimax:tool_call>\n",
                   .callStart = "<invoke name=\"",
                   .nameEnd = "\">\n",
                   .callEnd = "</invoke>",
                   .sectionEnd = "\n</minimax:tool_call>",
                   .parameter = {"<parameter name=\"", "\">", "</parameter>"}},
    // Apriel
    ToolCallFormat{.signature = "<tool_calls>[",
                   .startTag = "<tool_calls>",
                   .sectionStart = "<tool_calls>\n[",
                   .separator = ", ",
                   .sectionEnd = "]\n</tool_calls>"},
    // Hermes, Qwen2.5 and Qwen3
    ToolCallFormat{.signature = "<tool_call>",
                   .startTag = "<tool_call>",
                   .callStart = "<tool_call>\n",
                   .callEnd = "\n</tool_call>"},
    // Gemma 4
    ToolCallFormat{.signature = "<|tool_call>",
                   .syntax = ArgumentSyntax::Gemma,
                   .startTag = "<|tool_call>",
                   .callStart = "<|tool_call>call:",
                   .callEnd = "<tool_call|>"},
    // DeepSeek-R1
    ToolCallFormat{.signature = "```json",
                   .syntax = ArgumentSyntax::Json,
                   .startTag = "<｜tool▁calls▁begin｜>",
                   .sectionStart = "<｜tool▁calls▁begin｜>",
                   .callStart = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                   .nameEnd = "\n```json\n",
                   .callEnd = "\n```\n<｜tool▁call▁end｜>",
                   .sectionEnd = "<｜tool▁calls▁end｜>"},
    // DeepSeek-V3.1
    ToolCallFormat{.signature = "<｜tool▁sep｜>",
                   .syntax = ArgumentSyntax::Json,
                   .startTag = "<｜tool▁calls▁begin｜>",
                   .sectionStart = "<｜tool▁calls▁begin｜>",
                   .callStart = "<｜tool▁call▁begin｜>",
                   .nameEnd = "<｜tool▁sep｜>",
                   .callEnd = "<｜tool▁call▁end｜>",
                   .sectionEnd = "<｜tool▁calls▁end｜>"},
    // Mistral, since Small 3.2
    ToolCallFormat{.signature = "[ARGS]",
                   .syntax = ArgumentSyntax::Json,
                   .startTag = "[TOOL_CALLS]",
                   .callStart = "[TOOL_CALLS]",
                   .nameEnd = "[ARGS]"},
    ToolCallFormat{.signature = "[TOOL_CALLS]",
                   .startTag = "[TOOL_CALLS]",
                   .sectionStart = "[TOOL_CALLS]\n[",
                   .separator = ", ",
                   .sectionEnd = "]"},
    // Nemotron
    ToolCallFormat{.signature = "<TOOLCALL>",
                   .startTag = "<TOOLCALL>",
                   .sectionStart = "<TOOLCALL>\n[",
                   .separator = ", ",
                   .sectionEnd = "]\n</TOOLCALL>"},
    // Command R7B
    ToolCallFormat{.signature = "\"tool_name\"",
                   .startTag = "<|START_ACTION|>",
                   .sectionStart = "<|START_ACTION|>\n[\n",
                   .separator = ",\n",
                   .sectionEnd = "\n]\n<|END_ACTION|>",
                   .nameKey = "tool_name",
                   .argumentsKey = "parameters"},
    // Functionary 3.1
    ToolCallFormat{.signature = "</function>",
                   .syntax = ArgumentSyntax::Json,
                   .startTag = "<function=",
                   .callStart = "<function=",
                   .nameEnd = ">",
                   .callEnd = "</function>"},
    // Llama 3
    ToolCallFormat{.signature = "\"parameters\": dictionary",
                   .startTag = "{",
                   .separator = "; ",
                   .argumentsKey = "parameters",
                   .isOnlyAtStart = true}};

} // namespace

const ReasoningFormat *findReasoningFormat(std::string_view chatTemplate) {
  for (const ReasoningFormat &format : kReasoningFormats)
    if (chatTemplate.contains(format.endTag))
      return &format;
  return nullptr;
}

bool hasOpenReasoning(const ReasoningFormat &format,
                      std::string_view promptSuffix) {
  return trimTrailingWhitespace(promptSuffix).ends_with(format.startTag);
}

std::string ToolCallFormat::getTextBeforeName() const {
  return syntax == ArgumentSyntax::Envelope
             ? formatText("{}{{\"{}\": \"", callStart, nameKey)
             : std::string(callStart);
}

std::string ToolCallFormat::getTextAfterName() const {
  return syntax == ArgumentSyntax::Envelope
             ? formatText("\", \"{}\": ", argumentsKey)
             : std::string(nameEnd);
}

const ToolCallFormat *findToolCallFormat(std::string_view chatTemplate) {
  for (const char *signature : kUnsupportedSignatures)
    if (chatTemplate.contains(signature))
      return nullptr;
  for (const ToolCallFormat &format : kToolCallFormats)
    if (chatTemplate.contains(format.signature) &&
        chatTemplate.contains(format.startTag))
      return &format;
  return nullptr;
}

std::span<const ToolCallFormat> getToolCallFormats() {
  return kToolCallFormats;
}

} // namespace rlx::server
