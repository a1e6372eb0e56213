// The output items and events of /v1/responses.
#pragma once

#include "runtime/Server/Protocols/JsonText.h"

#include <map>

namespace rlx::server {

/// How a client declared a tool that the model sees as a plain function.
struct DeclaredTool {
  std::string name;
  std::string namespaceName;
  /// A custom tool takes text, which the model passes as the argument "input".
  bool isCustom = false;
};
/// By the name that the model sees.
using DeclaredTools = std::map<std::string, DeclaredTool>;

class OpenAiResponsesWriter final : public ResponseWriter {
public:
  /// `echoedFields` are the request's fields that the response repeats.
  OpenAiResponsesWriter(const ServedModel &model, bool isStreaming,
                        Json echoedFields, DeclaredTools tools);

  void begin(size_t choiceCount, const Usage &usage,
             std::string &output) override;
  void writeDelta(const Delta &delta, std::string &output) override;
  void finish(const Usage &usage, std::string &output) override;
  void writeError(const HttpError &error, std::string &output) override;

private:
  enum class TextItem : uint8_t { None, Reasoning, Message };

  /// `fields` is JSON text without braces.
  void emit(std::string_view type, std::string_view fields,
            std::string &output);
  std::string formatResponse(const Json &statusFields) const;
  void addItem(std::string_view item, std::string &output);
  void completeItem(std::string_view item, std::string &output);
  std::string formatItemPosition() const;
  std::string formatTextPart() const;
  std::string formatTextItem(std::string_view status,
                             std::string_view content) const;
  void writeText(TextItem kind, std::string_view text,
                 std::string_view logprobEntry, std::string &output);
  void closeTextItem(std::string_view status, std::string &output);
  void writeCall(const ToolCall &call, std::string &output);

  const ServedModel &model;
  bool isStreaming;
  DeclaredTools tools;
  /// The fields that every response object repeats.
  std::string commonFields;
  int64_t sequenceNumber = 0;
  /// The completed items, with commas and no brackets.
  std::string items;
  size_t itemCount = 0;
  std::string itemId;
  TextItem openItem = TextItem::None;
  std::string itemText;
  std::string itemLogprobs;
  bool isTruncated = false;
};

} // namespace rlx::server
