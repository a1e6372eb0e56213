// The markup with which models delimit reasoning and tool calls. The parser
// reads it, and the grammar of constrained decoding generates it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rlx::server {

/// The tags around a model's reasoning.
struct ReasoningFormat {
  std::string_view startTag;
  std::string_view endTag;
};

/// Null if the template uses no known format.
const ReasoningFormat *findReasoningFormat(std::string_view chatTemplate);

/// Whether the text at the end of a prompt has started the reasoning.
bool hasOpenReasoning(const ReasoningFormat &format,
                      std::string_view promptSuffix);

enum class ArgumentSyntax : uint8_t {
  /// One JSON object holds the function's name and its arguments.
  Envelope,
  Json,
  /// Each argument is between `ParameterTags`, and strings have no quotes.
  Tagged,
  /// {a:1,b:[<|"|>text<|"|>]}
  Gemma
};

constexpr std::string_view kGemmaQuote = "<|\"|>";

/// nameStart NAME nameEnd padding VALUE padding valueEnd
struct ParameterTags {
  std::string_view nameStart;
  std::string_view nameEnd;
  std::string_view valueEnd;
  std::string_view padding;
};

/// A reply's calls are
///   sectionStart CALL (separator CALL)* sectionEnd
/// and each CALL is
///   callStart NAME nameEnd ARGUMENTS callEnd
/// or, for `Envelope`,
///   callStart {"nameKey": NAME, "argumentsKey": ARGUMENTS} callEnd
/// A newline in this markup is optional, and separates its tags.
struct ToolCallFormat {
  /// A chat template that contains this text uses the format.
  std::string_view signature;
  ArgumentSyntax syntax = ArgumentSyntax::Envelope;
  /// The first tag of the first call.
  std::string_view startTag;
  /// A later tag of `callStart`, which also starts a call if the model omits
  /// `startTag`.
  std::string_view fallbackStartTag;
  std::string_view sectionStart;
  std::string_view callStart;
  std::string_view nameEnd;
  std::string_view callEnd;
  std::string_view separator = "\n";
  std::string_view sectionEnd;
  std::string_view nameKey = "name";
  std::string_view argumentsKey = "arguments";
  ParameterTags parameter;
  /// `startTag` is common text, so it counts only at the start of the output.
  bool isOnlyAtStart = false;

  /// The text of a call before and after its function's name.
  std::string getTextBeforeName() const;
  std::string getTextAfterName() const;
};

/// Null if the template uses no known format.
const ToolCallFormat *findToolCallFormat(std::string_view chatTemplate);

std::span<const ToolCallFormat> getToolCallFormats();

} // namespace rlx::server
