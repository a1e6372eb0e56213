#include "runtime/Chat/OutputParsers/Message.h"

#include <catch2/catch.hpp>

namespace rlx::server {
namespace {

constexpr std::string_view kQwenXml = "<tool_call> <parameter= </think>";
constexpr std::string_view kHermes = "<tool_call> </think>";

/// "reasoning|content|" and the arguments of each call. Checks that the result
/// does not depend on how `text` is split.
std::string parseReply(std::string_view chatTemplate, std::string_view text) {
  const OutputParserConfig config{
      .reasoningFormat = findReasoningFormat(chatTemplate),
      .toolCallFormat = findToolCallFormat(chatTemplate),
      .tools = Json::parse(R"([{"function": {"name": "f", "parameters":
          {"properties": {"a": {"type": "string"}, "b": {"type": "string"},
                          "id": {"type": ["string", "integer"]},
                          "map": {"type": "object"}}}}}])")};
  const auto parseInChunks = [&](size_t size) {
    MessageParser parser(config);
    Message message;
    for (size_t offset = 0; offset < text.size(); offset += size)
      parser.push(text.substr(offset, size), message);
    parser.finish(message);
    std::string result = message.reasoning + "|" + message.content + "|";
    for (const ToolCall &call : message.calls)
      result += call.arguments.dump();
    return result;
  };
  CHECK(parseInChunks(1) == parseInChunks(text.size()));
  return parseInChunks(1);
}

TEST_CASE("a tagged call that lacks a tag is recovered") {
  const std::vector<std::string> parts = {
      "<tool_call>\n",  "<function=f>\n<parameter=a>\nx\n",
      "</parameter>\n", "<parameter=b>\ny\n",
      "</parameter>\n", "</function>\n",
      "</tool_call>"};
  const size_t omitted = GENERATE(0, 2, 4, 5, 6);
  std::string call;
  for (size_t index = 0; index < parts.size(); ++index)
    call += index == omitted ? "" : parts[index];
  CAPTURE(call);
  const std::string arguments = R"({"a":"x","b":"y"})";
  CHECK(parseReply(kQwenXml, call) == "||" + arguments);
  CHECK(parseReply(kQwenXml, "Hi\n" + call + "\n" + call) ==
        "|Hi|" + arguments + arguments);
}

TEST_CASE("tags inside a tagged value stay in it") {
  const std::string value =
      GENERATE("x </parameter> </tool_call> y", "use <parameter=NAME> here",
               "</function>\nz",
               "<function=g>\n<parameter=b>\n1\n</parameter>\n</function>\n</"
               "tool_call>");
  CHECK(parseReply(kQwenXml, "<tool_call>\n<function=f>\n<parameter=a>\n" +
                                 value +
                                 "\n</parameter>\n</function>\n</tool_call>") ==
        "||" + Json{{"a", value}}.dump());
}

TEST_CASE("a call that may have lost an argument stays text") {
  const auto [chatTemplate,
              text] = GENERATE(table<std::string_view, std::string>({
      {kQwenXml, "<tool_call>\n<function=f>\n<parameter=a>\nx"},
      {kQwenXml, "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>"},
      {kQwenXml, "<function=f><parameter=a>x</parameter>"
                 "<parameter=a>y</parameter></function>"},
      {kQwenXml, "<function=f><parameter=map>{'k': 1</parameter></function>"},
      {kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": "x)"},
      {kHermes, R"(<tool_call>{"name": "f", "args": {"a": "x"}}</tool_call>)"},
      {kHermes, R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)"},
  }));
  CHECK(parseReply(chatTemplate, text) == "|" + text + "|");
}

TEST_CASE("a tagged value is a string unless it has another allowed type") {
  const auto [text, json] = GENERATE(table<std::string, std::string>(
      {{"2", "2"}, {"2.5", R"("2.5")"}, {"null", R"("null")"}}));
  CHECK(parseReply(kQwenXml, "<function=f><parameter=id>" + text +
                                 "</parameter></function>") ==
        "||{\"id\":" + json + "}");
}

TEST_CASE("imperfect arguments are recovered") {
  CHECK(parseReply(kQwenXml, "<function=f><parameter=map>{'k': [True, 'v']}"
                             "</parameter></function>") ==
        R"(||{"map":{"k":[true,"v"]}})");
  CHECK(parseReply(kQwenXml,
                   "<function=f><parameter=a>x<parameter=b>y</function>") ==
        R"(||{"a":"x","b":"y"})");
  CHECK(parseReply(kHermes, "A <tool_call> tag: <tool_call>{\"name\": \"f\", "
                            "\"arguments\": {\"a\": \"x\ny\"}}") ==
        R"(|A <tool_call> tag:|{"a":"x\ny"})");
  CHECK(parseReply("[TOOL_CALLS][ARGS]", R"([TOOL_CALLS]f{"a": "x"})") ==
        R"(||{"a":"x"})");
}

TEST_CASE("a call in the reasoning counts only if it ends the reply") {
  const auto makeCall = [](std::string_view value) {
    return formatText(
        R"(<tool_call>{{"name": "f", "arguments": {{"a": "{}"}}}}</tool_call>)",
        value);
  };
  const std::string call = makeCall("x"), draft = "Hm\n" + makeCall("draft");
  const std::string arguments = R"({"a":"x"})";
  CHECK(parseReply(kHermes, "<think>Hm\n" + call) == "Hm||" + arguments);
  CHECK(parseReply(kHermes, "<think>Hm\n" + call + "\n</think>\n") ==
        "Hm||" + arguments);
  CHECK(parseReply(kHermes, "<think>" + draft + " No.\n" + call) ==
        draft + " No.||" + arguments);
  CHECK(parseReply(kHermes, "<think>" + draft + "</think>" + call) ==
        draft + "||" + arguments);
  CHECK(parseReply(kHermes, "<think>" + draft + "</think>Hi") ==
        draft + "|Hi|");
  CHECK(parseReply(kHermes, "<think>" + draft + " No.") == draft + " No.||");
}

TEST_CASE("each template's markup is recognised") {
  const std::string text = GENERATE(
      "<seed:think>R</seed:think>\n<seed:tool_call>\n<function=f>\n"
      "<parameter=a>x</parameter>\n</function>\n</seed:tool_call>",
      "<think>R</think><tool_call>f\n<arg_key>a</arg_key>\n"
      "<arg_value>x</arg_value>\n</tool_call>",
      "<think>R</think><minimax:tool_call>\n<invoke name=\"f\">\n"
      "<parameter name=\"a\">x</parameter>\n</invoke>\n</minimax:tool_call>",
      R"([THINK]R[/THINK][TOOL_CALLS]f[CALL_ID]1[ARGS]{"a": "x"})",
      R"(<think>R</think><TOOLCALL>[{"name":"f","arguments":{"a":"x"}}]</TOOLCALL>)",
      R"(<think>R</think><function=f>{"a": "x"}</function>)",
      "<think>R</"
      "think><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>"
      R"({"a": "x"}<｜tool▁call▁end｜><｜tool▁calls▁end｜>)",
      "<|START_THINKING|>R<|END_THINKING|><|START_ACTION|>[\n"
      R"({"tool_call_id":"0","tool_name":"f","parameters":{"a":"x"}}]<|END_ACTION|>)");
  CHECK(parseReply(text, text) == R"(R||{"a":"x"})");
}

} // namespace
} // namespace rlx::server
