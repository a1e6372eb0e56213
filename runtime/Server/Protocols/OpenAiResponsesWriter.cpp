#include "runtime/Server/Protocols/OpenAiResponsesWriter.h"

#include "runtime/Server/Generation/RandomId.h"

#include <ctime>

namespace rlx::server {

OpenAiResponsesWriter::OpenAiResponsesWriter(const ServedModel &model,
                                             bool isStreaming,
                                             Json echoedFields,
                                             DeclaredTools tools)
    : model(model), isStreaming(isStreaming), tools(std::move(tools)) {
  id = "resp_" + generateId(24);
  Json fields = {{"id", id},
                 {"object", "response"},
                 {"created_at", std::time(nullptr)},
                 {"model", model.name},
                 {"store", false},
                 {"parallel_tool_calls", true},
                 {"tool_choice", "auto"},
                 {"tools", Json::array()}};
  fields.update(echoedFields);
  commonFields = formatOpenObject(fields);
}

void OpenAiResponsesWriter::emit(std::string_view type, std::string_view fields,
                                 std::string &output) {
  if (isStreaming)
    appendAll(output, "event: response.", type,
              "\ndata: ", R"({"type":"response.)", type,
              R"(","sequence_number":)", std::to_string(sequenceNumber++), ",",
              fields, "}\n\n");
}

std::string
OpenAiResponsesWriter::formatResponse(const Json &statusFields) const {
  Json fields = {
      {"error", nullptr}, {"incomplete_details", nullptr}, {"usage", nullptr}};
  fields.update(statusFields);
  std::string text;
  appendAll(text, commonFields, formatOpenObject(fields).substr(1),
            R"("output":[)", items, "]}");
  return text;
}

void OpenAiResponsesWriter::begin(size_t, const Usage &, std::string &output) {
  const std::string fields =
      R"("response":)" + formatResponse({{"status", "in_progress"}});
  emit("created", fields, output);
  emit("in_progress", fields, output);
}

void OpenAiResponsesWriter::addItem(std::string_view item,
                                    std::string &output) {
  emit("output_item.added",
       formatText(R"("output_index":{},"item":{})", itemCount, item), output);
}

void OpenAiResponsesWriter::completeItem(std::string_view item,
                                         std::string &output) {
  if (isStreaming)
    emit("output_item.done",
         formatText(R"("output_index":{},"item":{})", itemCount, item), output);
  addSeparator(items) += item;
  ++itemCount;
}

std::string OpenAiResponsesWriter::formatItemPosition() const {
  return formatText(R"("item_id":"{}","output_index":{},{})", itemId, itemCount,
                    openItem == TextItem::None ? "" : R"("content_index":0,)");
}

std::string OpenAiResponsesWriter::formatTextPart() const {
  if (openItem == TextItem::Reasoning)
    return R"({"type":"reasoning_text","text":)" + quoteJson(itemText) + "}";
  return R"({"type":"output_text","annotations":[],"text":)" +
         quoteJson(itemText) + R"(,"logprobs":[)" + itemLogprobs + "]}";
}

std::string
OpenAiResponsesWriter::formatTextItem(std::string_view status,
                                      std::string_view content) const {
  return formatText(R"({{"id":"{}",{},"status":"{}","content":[{}]}})", itemId,
                    openItem == TextItem::Reasoning
                        ? R"("type":"reasoning","summary":[])"
                        : R"("type":"message","role":"assistant")",
                    status, content);
}

void OpenAiResponsesWriter::writeText(TextItem kind, std::string_view text,
                                      std::string_view logprobEntry,
                                      std::string &output) {
  const bool isReasoning = kind == TextItem::Reasoning;
  if (openItem != kind) {
    closeTextItem("completed", output);
    openItem = kind;
    itemId = (isReasoning ? "rs_" : "msg_") + generateId(24);
    addItem(formatTextItem("in_progress", ""), output);
    emit("content_part.added",
         formatItemPosition() + R"("part":)" + formatTextPart(), output);
  }
  itemText += text;
  if (!logprobEntry.empty())
    addSeparator(itemLogprobs) += logprobEntry;
  bufferedBytes += text.size() + logprobEntry.size();
  if (!isStreaming)
    return;
  std::string fields = formatItemPosition() + R"("delta":)" + quoteJson(text);
  if (!isReasoning)
    appendAll(fields, R"(,"logprobs":[)", logprobEntry, "]");
  emit(isReasoning ? "reasoning_text.delta" : "output_text.delta", fields,
       output);
}

void OpenAiResponsesWriter::closeTextItem(std::string_view status,
                                          std::string &output) {
  if (openItem == TextItem::None)
    return;
  const std::string part = formatTextPart();
  if (isStreaming) {
    const std::string position = formatItemPosition();
    const std::string fields = position + R"("text":)" + quoteJson(itemText);
    if (openItem == TextItem::Reasoning)
      emit("reasoning_text.done", fields, output);
    else
      emit("output_text.done", fields + R"(,"logprobs":[)" + itemLogprobs + "]",
           output);
    emit("content_part.done", position + R"("part":)" + part, output);
  }
  completeItem(formatTextItem(status, part), output);
  openItem = TextItem::None;
  itemText.clear();
  itemLogprobs.clear();
}

void OpenAiResponsesWriter::writeCall(const ToolCall &call,
                                      std::string &output) {
  closeTextItem("completed", output);
  const auto found = tools.find(call.name);
  const DeclaredTool tool =
      found == tools.end() ? DeclaredTool{call.name} : found->second;
  const std::string type = tool.isCustom ? "custom_tool_call" : "function_call";
  const std::string key = tool.isCustom ? "input" : "arguments";
  const Json input = call.arguments.value("input", Json());
  const std::string text = tool.isCustom && input.is_string()
                               ? input.get<std::string>()
                               : toCompactJson(call.arguments);
  itemId = (tool.isCustom ? "ctc_" : "fc_") + generateId(24);
  Json item = {{"id", itemId},
               {"type", type},
               {"status", "in_progress"},
               {"call_id", generateToolCallId()},
               {"name", tool.name},
               {key, ""}};
  if (!tool.namespaceName.empty())
    item["namespace"] = tool.namespaceName;
  addItem(toCompactJson(item), output);
  emit(type + "_" + key + ".delta",
       formatItemPosition() + R"("delta":)" + quoteJson(text), output);
  emit(type + "_" + key + ".done",
       formatText(R"({}"name":{},"{}":{})", formatItemPosition(),
                  quoteJson(tool.name), key, quoteJson(text)),
       output);
  item["status"] = "completed";
  item[key] = text;
  completeItem(toCompactJson(item), output);
}

void OpenAiResponsesWriter::writeDelta(const Delta &delta,
                                       std::string &output) {
  if (!delta.reasoning.empty())
    writeText(TextItem::Reasoning, delta.reasoning, "", output);
  std::string logprobEntry;
  if (delta.logprobs)
    appendLogprobEntry(logprobEntry, model, *delta.logprobs);
  if (!delta.content.empty() || delta.logprobs)
    writeText(TextItem::Message, delta.content, logprobEntry, output);
  for (const ToolCall &call : delta.calls)
    writeCall(call, output);
  isTruncated = delta.finishReason == FinishReason::Length;
}

void OpenAiResponsesWriter::finish(const Usage &usage, std::string &output) {
  if (itemCount == 0 && openItem == TextItem::None)
    writeText(TextItem::Message, "", "", output);
  const char *status = isTruncated ? "incomplete" : "completed";
  closeTextItem(status, output);
  Json fields = {{"status", status},
                 {"usage",
                  {{"input_tokens", usage.promptTokenCount},
                   {"input_tokens_details",
                    {{"cached_tokens", usage.cachedTokenCount},
                     {"cache_write_tokens", 0}}},
                   {"output_tokens", usage.completionTokenCount},
                   {"output_tokens_details",
                    {{"reasoning_tokens", usage.reasoningTokenCount}}},
                   {"total_tokens",
                    usage.promptTokenCount + usage.completionTokenCount}}}};
  if (isTruncated)
    fields["incomplete_details"] = {{"reason", "max_output_tokens"}};
  if (isStreaming)
    emit(status, R"("response":)" + formatResponse(fields), output);
  else
    output = formatResponse(fields) + "\n";
}

void OpenAiResponsesWriter::writeError(const HttpError &error,
                                       std::string &output) {
  const Json fields = {
      {"status", "failed"},
      {"error", {{"code", "server_error"}, {"message", error.what()}}}};
  emit("failed", R"("response":)" + formatResponse(fields), output);
}

} // namespace rlx::server
