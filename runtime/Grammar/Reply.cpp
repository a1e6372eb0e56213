#include "runtime/Grammar/Reply.h"

#include "runtime/Grammar/SchemaRules.h"
#include "runtime/Grammar/StringRules.h"
#include "runtime/Support/ParseJson.h"

namespace rlx::grammar {
namespace {

using server::ToolCallFormat;

constexpr size_t kMaxJsonBytes = 4 << 20;
constexpr size_t kMaxEbnfBytes = 256 << 10;

Json parseSource(std::string_view text, std::string_view subject) {
  if (text.size() > kMaxJsonBytes)
    fail("{} exceeds {} MiB", subject, kMaxJsonBytes >> 20);
  return parseJsonWithLimits<Json>({}, text, subject);
}

/// The tags with which a call may start in the middle of text.
std::vector<std::string_view> getCallTags(const ToolCallFormat *format) {
  if (!format || format->isOnlyAtStart)
    return {};
  return {format->startTag, format->fallbackStartTag};
}

Expression addCall(RuleSet &rules, const ToolCallFormat &format,
                   const Json &tool) {
  if (!tool.contains("function") || !tool["function"].contains("name") ||
      !tool["function"]["name"].is_string())
    fail("each tool must have a \"function\" with a \"name\"");
  const Json &function = tool["function"];
  const std::string name = function["name"];
  if (name.empty() || name.find_first_of("<>[{\"`\\ \t\r\n") != name.npos)
    fail("'{}' is not a valid name for a tool", name);
  Json parameters = function.value("parameters", Json());
  if (parameters.is_null())
    parameters = {{"properties", Json::object()}};
  Expression arguments;
  try {
    arguments = addArguments(rules, parameters, format);
  } catch (const Error &error) {
    if (function.value("strict", Json()) == true)
      fail("the strict tool '{}': {}", name, error.message);
    arguments = addArguments(rules, Json::object(), format);
  }
  return rules.addRule(formatText(
      "{} {} {} {}", quoteLiteral(name), quoteMarkup(format.getTextAfterName()),
      arguments,
      quoteLiteral(format.syntax == server::ArgumentSyntax::Envelope ? "}"
                                                                     : "")));
}

Expression addCalls(RuleSet &rules, const ToolCallFormat &format,
                    const Json &tools, bool allowsParallelCalls) {
  std::vector<Expression> functions;
  for (const Json &tool : tools)
    functions.push_back(addCall(rules, format, tool));
  const Expression call = rules.addRule(
      formatText("{} {} {}", quoteMarkup(format.getTextBeforeName()),
                 *joinAlternatives(functions), quoteMarkup(format.callEnd)));
  return rules.addRule(formatText(
      R"([ \n]{{0,2}} {} {} {} {} "\n"?)", quoteMarkup(format.sectionStart),
      call,
      allowsParallelCalls
          ? formatText("({} {})*", quoteMarkup(format.separator), call)
          : "",
      quoteMarkup(format.sectionEnd)));
}

Expression addRegex(RuleSet &rules, std::string_view source) {
  try {
    if (const MaybeExpression text =
            StringRules::createVerbatim(rules, "", "", {})
                .addPattern(parsePattern(source, MatchMode::WholeText)))
      return *text;
    fail("nothing matches it");
  } catch (const Error &error) {
    fail("the regular expression cannot be enforced: {}", error.message);
  }
}

Expression addContent(RuleSet &rules, const Constraint &constraint,
                      const ToolCallFormat *format) {
  switch (constraint.kind) {
  case ContentKind::Text:
    if (format && format->isOnlyAtStart)
      return formatText(R"([ \t\r\n]* ([^ \t\r\n{}] {})?)", format->startTag,
                        rules.addFreeText({}));
    return rules.addFreeText(getCallTags(format));
  case ContentKind::JsonObject:
    return addJsonValue(rules, {{"type", "object"}});
  case ContentKind::JsonSchema:
    return addJsonValue(rules, parseSource(constraint.source, "the schema"));
  case ContentKind::Regex:
    return addRegex(rules, constraint.source);
  case ContentKind::Ebnf:
    return "root";
  }
  fail("the grammar kind {} is unknown", int(constraint.kind));
}

/// Also sets the reasoning fields of `config`.
Expression addReasoning(RuleSet &rules, const Constraint &constraint,
                        std::string_view chatTemplate,
                        server::OutputParserConfig &config) {
  const auto *format = server::findReasoningFormat(chatTemplate);
  if (!format || !constraint.promptSuffix ||
      server::trimTrailingWhitespace(*constraint.promptSuffix)
          .ends_with(format->endTag))
    return kEmptyString;
  config.reasoningFormat = format;
  std::vector<std::string_view> excluded = getCallTags(config.toolCallFormat);
  excluded.push_back(format->endTag);
  const Expression rest =
      formatText(R"({} {} "\n"{{0,2}})", rules.addFreeText(excluded),
                 quoteLiteral(format->endTag));
  if (!server::hasOpenReasoning(*format, *constraint.promptSuffix))
    return formatText("({} {})?", quoteLiteral(format->startTag), rest);
  config.prefill = format->startTag;
  return rest;
}

} // namespace

ReplyGrammar buildReplyGrammar(const Constraint &constraint,
                               std::string_view chatTemplate) {
  ReplyGrammar grammar;
  server::OutputParserConfig &config = grammar.parserConfig;
  config.hasConstrainedContent = constraint.kind != ContentKind::Text;
  const Json tools = constraint.tools.empty()
                         ? Json::array()
                         : parseSource(constraint.tools, "the list of tools");
  if (!tools.is_array() || (tools.empty() && constraint.requiresCall))
    fail("the tools must be a list, with at least one if a call is required");
  if (!tools.empty()) {
    config.toolCallFormat = server::findToolCallFormat(chatTemplate);
    if (!config.toolCallFormat)
      fail("the model's chat template has no known way to call tools");
  }

  RuleSet rules;
  Expression body;
  if (!constraint.requiresCall)
    body = addContent(rules, constraint, config.toolCallFormat);
  if (const ToolCallFormat *format = config.toolCallFormat) {
    const Expression calls =
        addCalls(rules, *format, tools, constraint.allowsParallelCalls);
    if (constraint.requiresCall)
      body = calls;
    else if (config.hasConstrainedContent || format->isOnlyAtStart)
      body = formatText("({} | {})", body, calls);
    else
      body = formatText("{} {}?", body, calls);
  }
  grammar.rootRule = rules.addRule(
      addReasoning(rules, constraint, chatTemplate, config) + " " + body);

  // The caller's rules come first, so that errors have their line numbers.
  if (constraint.kind == ContentKind::Ebnf) {
    if (constraint.source.size() > kMaxEbnfBytes)
      fail("the grammar exceeds {} KiB", kMaxEbnfBytes >> 10);
    if (constraint.source.contains('\0'))
      fail("the grammar has a NUL byte");
    // In GBNF '.' is any character, and to XGrammar it is a rule's name.
    grammar.ebnf = formatText("{}\n. ::= {}\n", constraint.source,
                              printSet(CharacterSet::getAll()));
  }
  grammar.ebnf += rules.print();
  return grammar;
}

} // namespace rlx::grammar
