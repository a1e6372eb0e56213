#include "runtime/Grammar/TokenFilter.h"

#include "runtime/Grammar/WorkLimit.h"
#include "runtime/Text/Vocabulary.h"

#include <catch2/catch.hpp>

#include <future>
#include <random>
#include <set>

namespace rlx::grammar {
namespace {

using Catch::Contains;
using enum ContentKind;
using Texts = std::vector<std::string>;

/// Token 0 ends generation, and token 1 + b is the byte b.
class Fixture {
public:
  explicit Fixture(const std::string &chatTemplate = "")
      : blob(buildBlob(chatTemplate)), tokenizer(blob),
        compiler(tokenizer, kVocabularySize) {}

  std::shared_ptr<const CompiledGrammar> compile(const Constraint &constraint) {
    return compiler.compile(constraint);
  }

  /// Whether the masks allow each token of `text`, and then the end.
  bool matches(const Constraint &constraint, std::string_view text) {
    std::vector<int32_t> tokens = tokenizer.encode(text, {.special = true});
    tokens.push_back(0);
    TokenFilter filter(compile(constraint));
    return std::ranges::all_of(tokens, [&](int32_t token) {
      const bool isAllowed = std::ranges::contains(getAllowed(filter), token);
      filter.accept(token);
      return isAllowed;
    });
  }

  void check(const Constraint &constraint, const Texts &valid,
             const Texts &invalid) {
    for (const Texts *texts : {&valid, &invalid})
      for (const std::string &text : *texts) {
        CAPTURE(constraint.source, text);
        CHECK(matches(constraint, text) == (texts == &valid));
      }
  }

  /// A random reply, which favours the tokens that close something.
  std::string sample(const Constraint &constraint, std::mt19937 &random) {
    TokenFilter filter(compile(constraint));
    std::string text;
    while (true) {
      std::vector<int32_t> allowed = getAllowed(filter);
      REQUIRE(!allowed.empty());
      const size_t count = allowed.size();
      for (size_t index = 0; index < count; ++index)
        if (const auto piece = tokenizer.getPiece(allowed[index]);
            piece.size() > 1 || piece == "\"")
          allowed.insert(allowed.end(), count / 16, int32_t(allowed[index]));
      const int32_t token = allowed[random() % allowed.size()];
      if (token == 0)
        return text;
      filter.accept(token);
      text += tokenizer.getPiece(token);
    }
  }

private:
  /// More than the tokenizer has, as in a padded model.
  static constexpr int32_t kVocabularySize = 300;

  static std::vector<std::byte> buildBlob(const std::string &chatTemplate) {
    Vocabulary vocabulary{.tokens = {{"<eos>", TokenType::Control}},
                          .eos = 0,
                          .chatTemplate = chatTemplate};
    for (int byte = 0; byte < 256; ++byte)
      vocabulary.tokens.push_back(
          {formatText("<0x{:02X}>", byte), TokenType::Byte});
    for (const char *text :
         {"<|user|>", "<think>", "</think>", "[TOOL_CALLS]", "<|\"|>"})
      vocabulary.tokens.push_back({text, TokenType::Control});
    for (const char *text : {"</parameter>", "\n</parameter>", "</arg_value>"})
      vocabulary.tokens.push_back({text, TokenType::UserDefined});
    return buildTokenizer(vocabulary);
  }

  static std::vector<int32_t> getAllowed(TokenFilter &filter) {
    std::array<uint32_t, (kVocabularySize + 31) / 32> mask{};
    filter.fillMask(mask.data());
    std::vector<int32_t> allowed;
    for (int32_t token = 0; token < kVocabularySize; ++token)
      if (mask[token / 32] >> token % 32 & 1)
        allowed.push_back(token);
    return allowed;
  }

  std::vector<std::byte> blob;
  Tokenizer tokenizer;
  Compiler compiler;
};

void checkSchema(std::string_view schema, const Texts &valid,
                 const Texts &invalid) {
  Fixture().check({JsonSchema, schema}, valid, invalid);
}

TEST_CASE("json_object allows any object and nothing else") {
  Fixture().check(
      {JsonObject},
      {"{}", "{\n  \"é\": [1, -2.5e3, {\"b\": null}],\n  \"c\": true\n}",
       R"({"a":"\"\n\u00e9\ud83d\ude00"})"},
      {"", "[]", "{", "{} ", R"({"a":01})", R"({"a":1,})", "{\"a\":\"\t\"}",
       R"({"a":"\ud83d"})", "{\"a\":\"\xed\xa0\x80\"}", "{\"a\":\"\xc0\x80\"}",
       R"({"a":"<|user|>"})", R"({"a":"<eos>"})",
       "{" + std::string(99, ' ') + "}"});
}

TEST_CASE("numeric bounds and multiples are exact") {
  Fixture fixture;
  for (int value = -130; value <= 130; ++value) {
    CAPTURE(value);
    CHECK(fixture.matches({JsonSchema, R"({"type": "integer", "multipleOf": 3,
                               "exclusiveMinimum": -102, "maximum": 117.5})"},
                          std::to_string(value)) ==
          (value > -102 && value <= 117 && value % 3 == 0));
    CHECK(fixture.matches(
              {JsonSchema, R"({"minimum": -0.25, "exclusiveMaximum": 1.1})"},
              formatText("{:.2f}", value / 100.)) ==
          (value >= -25 && value < 110));
  }
  checkSchema(R"({"type": "number", "multipleOf": 0.05, "minimum": 0})",
              {"0", "12345.65", "7.1"}, {"0.051", "1.12", "-0.05", "1."});
  checkSchema(R"({"type": "integer", "minimum": -9223372036854775808})",
              {"-9223372036854775808"}, {"-9223372036854775809", "-0", "1.5"});
  checkSchema(R"({"type": "number", "exclusiveMinimum": 1e15})",
              {"1000000000000000.5"}, {"1000000000000000.001"});
  checkSchema(R"({"type": "integer", "minimum": 1, "exclusiveMinimum": true})",
              {"2"}, {"1"});
}

TEST_CASE("string lengths count code points, and allow escapes") {
  checkSchema(
      R"({"type": "string", "minLength": 2, "maxLength": 8})",
      {R"("éé")", R"("12345678")", R"("a\nb")"},
      {R"("é")", R"("\n")", R"("123456789")", R"("1234\n6789")", "\"a\tb\""});
  checkSchema(R"({"minLength": 1})", {R"("\n")", R"("a \"b\" c")"}, {R"("")"});
  checkSchema(R"({"pattern": "^[a-z]+$", "minLength": 2, "maxLength": 6})",
              {R"("ab")", R"("abcdef")"},
              {R"("a")", R"("abcdefg")", R"("a1")"});
}

TEST_CASE("patterns search, and their characters are escaped") {
  checkSchema(R"({"pattern": "^https://"})", {R"("https://a\"b")"},
              {R"("http://")", R"("https://a"b")"});
  checkSchema(R"({"pattern": "^a\"\\\\.$|(^b)$"
})",
              {R"("a\"\\é")", R"("b")"},
              {R"("a"\x")", R"("a\"\\\n")", R"("bb")"});
  checkSchema(R"({"type": "string", "format": "date"})",
              {R"("2024-02-29")", R"("1999-12-31")"},
              {R"("2023-02-29")", R"("2024-04-31")"});
  checkSchema(R"({"type": "string", "format": "email", "maxLength": 254})",
              {R"("jane.austen@mail.example-books.com")"}, {R"("jane")"});
  checkSchema(R"({"type": "string", "format": "unknown"})", {R"("a")"}, {"1"});
}

TEST_CASE("every keyword of a schema applies") {
  checkSchema(R"({"$ref": "#/$defs/a%20b", "maximum": 5, "title": "T",
                  "$defs": {"a b": {"type": "integer", "minimum": 3}}})",
              {"3", "5"}, {"2", "6"});
  checkSchema(R"({"allOf": [{"properties": {"a": {"type": "null"}}},
                            {"required": ["a", "b"]}]})",
              {R"({"a":null,"b":[]})"}, {R"({"a":null})", R"({"a":1,"b":1})"});
  checkSchema(R"({"type": "string", "enum": ["a", "bb", 1], "maxLength": 1})",
              {R"("a")"}, {R"("bb")", "1"});
  checkSchema(R"({"properties": {"a": {"const": 1}, "b": {"const": 2}},
                  "oneOf": [{"required": ["a"], "properties": {"b": false}},
                            {"required": ["b"], "properties": {"a": false}}]})",
              {R"({"a":1})", R"({"b":2})"}, {"{}", R"({"a":1,"b":2})"});
  checkSchema(R"({"properties": {"id": {"type": "null"}},
                  "additionalProperties": true})",
              {R"({"id":null,"idea":1,"i":2})", R"({"x":1})"},
              {R"({"id":1})", R"({"id":null,"id":1})", R"({"\u0069d":1})"});
  checkSchema(R"({"prefixItems": [{"const": 1}], "items": {"const": 2},
                  "maxItems": 3})",
              {"[]", "[1]", "[1,2,2]"}, {"[2]", "[1,1]", "[1,2,2,2]"});
  checkSchema(R"({"items": {"enum": [1, 2, 3]}, "uniqueItems": true,
                  "minItems": 2})",
              {"[1,3]", "[1,2,3]"}, {"[1,1]", "[2]"});
  checkSchema(R"({"anyOf": [{"not": {}}, {"items": {"$ref": "#"}}]})",
              {"[[],[[]]]"}, {"1", "[1]"});
}

TEST_CASE("a schema that cannot be enforced names its keyword") {
  const auto [keyword, schema] = GENERATE(table<std::string, std::string>({
      {"not", R"({"not": {"type": "null"}})"},
      {"if", R"({"if": true, "then": false})"},
      {"contains", R"({"contains": true})"},
      {"dependentRequired", R"({"dependentRequired": {"a": ["b"]}})"},
      {"uniqueItems", R"({"type": "array", "uniqueItems": true})"},
      {"oneOf", R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})"},
      {"pattern", R"({"pattern": "(?=a)a"})"},
      {"pattern", R"({"pattern": "(a)\\1"})"},
      {"pattern", R"({"pattern": "a$b"})"},
      {"pattern", R"({"pattern": "a", "enum": ["b"]})"},
      {"maxLength", R"({"pattern": "^aaa$", "maxLength": 2})"},
      {"multipleOf", R"({"type": "integer", "multipleOf": 999983})"},
      {"minProperties", R"({"type": "object", "minProperties": 2})"},
      {"patternProperties",
       R"({"properties": {"a": {}}, "patternProperties": {"a": false}})"},
      {"$ref", R"({"$ref": "other.json"})"},
      {"type", R"({"type": "text"})"},
      {"required", R"({"required": true})"},
  }));
  CHECK_THROWS_WITH(
      Fixture().compile(
          {JsonSchema, "{\"properties\": {\"p\": " + schema + "}}"}),
      Contains("'" + keyword + "' at #/properties/p cannot be enforced"));
}

TEST_CASE("invalid and oversized constraints are errors") {
  Fixture fixture;
  const auto checkError = [&](const Constraint &constraint, const char *text) {
    CHECK_THROWS_WITH(fixture.compile(constraint), Contains(text));
  };
  checkError({JsonSchema, "{"}, "not valid JSON");
  checkError({JsonSchema, R"({"type": "integer", "minimum": 2, "maximum": 1})"},
             "contradict");
  checkError({Regex, "(a"}, "regular expression");
  checkError({Ebnf, "\nroot ::= other"}, "line 2");
  checkError({.tools = R"([{"function": {"name": "f"}}])"}, "no known way");
  std::string copies =
      "a ::= \"" + std::string(200'000, 'a') + "\"\nroot ::= a";
  for (int index = 0; index < 5000; ++index)
    copies += " | a";
  checkError({Ebnf, copies}, "memory limit");
  const Json choice = Json::parse(R"({"anyOf": [{}, {}]})");
  checkError({JsonSchema, Json{{"allOf", std::vector(40, choice)}}.dump()},
             "too complex");
}

TEST_CASE("a time limit interrupts XGrammar") {
  const WorkLimit limit(/*maxSeconds=*/1e-9);
  xgrammar::GrammarCompiler compiler(xgrammar::TokenizerInfo({"a", "b", "ab"}),
                                     1);
  CHECK_THROWS_WITH(
      compiler.CompileGrammar("root ::= [ab]{1,127} [a]{1,126} [b]{1,125}"),
      Contains("time limit"));
}

TEST_CASE("regular expressions and EBNF match the whole text") {
  Fixture fixture;
  fixture.check({Regex, R"(\d{2}(-[^\s"]+|\u00e9)?)"}, {"12", "12-<é>", "12é"},
                {"1", "12-", "12- ", " 12"});
  fixture.check({Ebnf, "# A list\nroot ::= item (\",\" item)*\n"
                       "item ::= [a-c]{1,2} | \"(\" root \")\" | \"!\" ."},
                {"a", "ab,(c,!é)"}, {"", "abc", "(a"});
}

TEST_CASE("the constraint starts after the reasoning") {
  Fixture fixture("</think>");
  const auto after = [](const char *prompt) {
    return Constraint{.kind = JsonObject, .promptSuffix = prompt};
  };
  fixture.check(after("assistant\n"), {"{}", "<think>a {\n</think>\n\n{}"},
                {"<think>a", "a</think>{}", "<think></think>a",
                 R"({"</think>":1})", R"(<think></think>{"</think>":1})"});
  fixture.check(after("<think>\n"), {"a</think>{}"}, {"{}", "a</think>"});
  fixture.check(after("<think></think>\n"), {"{}"}, {"<think></think>{}"});
  fixture.check({JsonObject}, {"{}"}, {"<think></think>{}"});
}

TEST_CASE("tool_choice and parallel calls select the replies") {
  Fixture fixture("[TOOL_CALLS][ARGS]");
  Constraint constraint{.tools = R"([{"function": {"name": "f", "parameters":
      {"properties": {"a": {"type": "integer"}}}}},
      {"function": {"name": "g", "parameters": {"contains": true}}}])"};
  const std::string call = R"([TOOL_CALLS]f[ARGS]{"a": 1})";
  fixture.check(constraint,
                {"Hi", "Hi\n" + call + call, R"([TOOL_CALLS]g[ARGS]{"b": []})"},
                {"[TOOL_CALLS]h[ARGS]{}", R"([TOOL_CALLS]f[ARGS]{"a": ""})"});
  constraint.kind = JsonObject;
  fixture.check(constraint, {"{}", call}, {"Hi", R"({"[TOOL_CALLS]": 1})"});
  constraint.requiresCall = true;
  constraint.allowsParallelCalls = false;
  fixture.check(constraint, {call}, {"", "{}", call + call});
  constraint.tools = R"([{"function": {"name": "g", "strict": true,
                                       "parameters": {"contains": true}}}])";
  CHECK_THROWS_WITH(fixture.compile(constraint),
                    Contains("'g': the schema's keyword 'contains'"));
}

TEST_CASE("the parser reads every strict call that the grammar generates") {
  const std::string tools = R"([{"function": {"name": "the-tool.v2",
      "strict": true, "parameters": {"$ref": "#/$defs/a", "$defs": {"a": {
      "required": ["text", "Code", "list", "map"], "properties": {
      "text": {"type": "string"},
      "Code": {"type": "string", "pattern": "^\\d{2}$"},
      "note": {"type": "string", "minLength": 2, "maxLength": 9},
      "list": {"items": {"enum": [1, "a\"b"]}, "minItems": 1, "maxItems": 2},
      "map": {"const": {"k": [true, "v"]}}}}}}}}])";
  std::mt19937 random(1);
  for (const server::ToolCallFormat &format : server::getToolCallFormats()) {
    Fixture fixture(formatText("{} {}", format.signature, format.startTag));
    const server::OutputParserConfig config{.toolCallFormat = &format,
                                            .tools = Json::parse(tools)};
    for (int trial = 0; trial < 8; ++trial) {
      const std::string text =
          fixture.sample({.tools = tools, .requiresCall = true}, random);
      CAPTURE(text);
      server::MessageParser parser(config);
      server::Message message;
      parser.push(text, message);
      parser.finish(message);
      CHECK(message.content.empty());
      REQUIRE(!message.calls.empty());
      for (auto &[name, arguments] : message.calls) {
        CHECK(name == "the-tool.v2");
        CHECK(arguments["text"].is_string());
        CHECK(arguments["Code"].get<std::string>().size() == 2);
        CHECK(arguments.value("note", "ab").size() >= 2);
        CHECK((arguments["list"][0] == 1 || arguments["list"][0] == "a\"b"));
        CHECK(arguments["map"].dump() == R"({"k":[true,"v"]})");
      }
    }
  }
}

TEST_CASE("threads share a compiler and its cache") {
  Fixture fixture;
  std::vector<std::future<std::shared_ptr<const CompiledGrammar>>> results;
  for (int index = 0; index < 8; ++index)
    results.push_back(std::async(std::launch::async, [&fixture, index] {
      const char *source = index % 2 ? "a+" : "b+";
      return fixture.matches({Regex, source}, {source, 1})
                 ? fixture.compile({Regex, source})
                 : nullptr;
    }));
  std::set<const void *> distinct;
  for (auto &result : results) {
    const auto grammar = result.get();
    REQUIRE(grammar);
    distinct.insert(grammar->masks.ImplPtr());
  }
  CHECK(distinct.size() == 2);
}

} // namespace
} // namespace rlx::grammar
