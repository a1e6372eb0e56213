#include "runtime/Chat/Jinja/Parser.h"

#include "runtime/Chat/Jinja/Builtins.h"
#include "runtime/Chat/Jinja/Lexer.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace rlx::jinja {
namespace {

/// These keep the recursion of the parser and over the tree within a small
/// stack.
constexpr int kMaxParserDepth = 64;
constexpr int kMaxTreeHeight = 256;

using Symbols = std::initializer_list<std::string_view>;

class Parser {
public:
  explicit Parser(std::string_view source) : tokens(tokenizeTemplate(source)) {}

  /// Parses statements up to and including the name of one of `endTags`.
  Node parseBlock(Symbols endTags) {
    const DepthGuard guard(*this);
    Node block = makeNode(Node::Block);
    while (peek().kind != Token::End) {
      if (peek().kind == Token::Data) {
        addChild(block, makePrint(makeLiteral(Text(consume().text))));
      } else if (accept({"{{"})) {
        addChild(block, makePrint(parseTuple()));
        expect("}}");
      } else {
        expect("{%");
        if (accept(endTags))
          return block;
        addChild(block, parseStatement());
        expect("%}");
      }
    }
    if (endTags.size() != 0)
      failUnexpected(*endTags.begin());
    return block;
  }

private:
  struct DepthGuard {
    explicit DepthGuard(Parser &parser) : parser(parser) {
      if (++parser.depth > kMaxParserDepth)
        parser.failHere("the template nests too deeply");
    }
    ~DepthGuard() { --parser.depth; }
    Parser &parser;
  };

  const Token &peek() const { return tokens[position]; }
  const Token &consume() { return tokens[position++]; }
  const std::string &getPrevious() const { return tokens[position - 1].text; }
  bool isAt(Symbols symbols, size_t lookahead = 0) const {
    const Token &token =
        tokens[std::min(position + lookahead, tokens.size() - 1)];
    return token.kind == Token::Symbol &&
           std::ranges::contains(symbols, token.text);
  }
  bool isAtName() const {
    const auto first = static_cast<unsigned char>(peek().text[0]);
    return peek().kind == Token::Symbol &&
           (std::isalpha(first) || first == '_' || first >= 0x80);
  }
  bool accept(Symbols symbols) {
    const bool isFound = isAt(symbols);
    position += isFound ? 1 : 0;
    return isFound;
  }
  [[noreturn]] void failHere(std::string_view message) const {
    failAtLine(peek().line, message);
  }
  [[noreturn]] void failUnexpected(std::string_view expected) const {
    failHere(formatText("expected {} but found {}", expected, peek().text));
  }
  void expect(const char *symbol) {
    if (!accept({symbol}))
      failUnexpected(symbol);
  }
  std::string parseName() {
    if (!isAtName())
      failUnexpected("a name");
    return consume().text;
  }
  /// Consumes a comma or `closing`, and returns whether an item follows.
  bool hasNextItem(const char *closing, bool isFirst) {
    if (!isFirst && !isAt({closing}))
      expect(",");
    return !accept({closing});
  }

  void addChild(Node &parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxTreeHeight)
      failHere("the template nests too deeply");
    parent.children.push_back(std::move(child));
  }
  template <typename... Nodes>
  Node makeNode(Node::Kind kind, const std::string &name = "",
                Nodes... children) const {
    Node node{kind, peek().line, 0, name, {}, {}};
    (addChild(node, std::move(children)), ...);
    return node;
  }
  Node makeLiteral(Value value) const {
    Node node = makeNode(Node::Literal);
    node.literal = std::move(value);
    return node;
  }
  Node makePrint(Node value) const {
    return makeNode(Node::Print, "", std::move(value));
  }

  Node parseBody(Symbols endTags) {
    accept({":"});
    expect("%}");
    return parseBlock(endTags);
  }

  /// A body that is rendered to a value, so no loop outside it can be left.
  Node parseCapturedBody(std::string_view endTag) {
    const int outerLoopDepth = std::exchange(loopDepth, 0);
    Node body = parseBody({endTag});
    loopDepth = outerLoopDepth;
    return body;
  }

  Node parseStatement() {
    const std::string tag = parseName();
    if (tag == "if")
      return parseIf();
    if (tag == "for")
      return parseFor();
    if (tag == "set") {
      Node node = makeNode(Node::Set, "", parseTarget());
      addChild(node, accept({"="}) ? parseTuple()
                                   : parseFilterBlock(makeNode(Node::Variable),
                                                      "endset"));
      return node;
    }
    if (tag == "macro") {
      Node node =
          makeNode(Node::Set, "", makeNode(Node::Variable, parseName()));
      expect("(");
      addChild(node, parseMacroBody(parseParameters(), "endmacro"));
      return node;
    }
    if (tag == "call")
      return parseCallBlock();
    if (tag == "filter")
      return makePrint(parseFilterBlock(
          parseFilter(Node::Filter, makeNode(Node::Variable)), "endfilter"));
    if (tag == "with" || tag == "block" || tag == "generation")
      return parseScope(tag);
    if (tag == "print")
      return makePrint(parseExpression());
    if (loopDepth > 0 && (tag == "break" || tag == "continue"))
      return makeNode(tag == "break" ? Node::Break : Node::Continue);
    failHere(formatText("the tag '{}' is misplaced or not supported", tag));
  }

  /// Conditions and bodies alternate, so a chain of `elif` adds no depth.
  Node parseIf() {
    Node node = makeNode(Node::If);
    do {
      addChild(node, parseTuple());
      addChild(node, parseBody({"endif", "elif", "else"}));
    } while (getPrevious() == "elif");
    addChild(node, getPrevious() == "else" ? parseBody({"endif"})
                                           : makeNode(Node::Block));
    return node;
  }

  Node parseTargetItem() {
    if (accept({"("})) {
      const DepthGuard guard(*this);
      Node target = parseTarget();
      expect(")");
      return target;
    }
    Node variable = makeNode(Node::Variable, parseName());
    if (accept({"."}))
      return makeNode(Node::Attribute, parseName(), std::move(variable));
    return variable;
  }

  Node parseTarget() {
    Node first = parseTargetItem();
    if (!isAt({","}))
      return first;
    Node tuple = makeNode(Node::Tuple, "", std::move(first));
    while (accept({","}) && !isAt({")", "=", "in"}))
      addChild(tuple, parseTargetItem());
    return tuple;
  }

  Node parseFor() {
    Node node = makeNode(Node::For, "", parseTarget());
    expect("in");
    addChild(node, parseTuple(/*allowsConditional=*/false));
    addChild(node, accept({"if"}) ? parseExpression()
                                  : makeLiteral(Value::makeBool(true)));
    if (accept({"recursive"}))
      node.name = "recursive";
    ++loopDepth;
    addChild(node, parseBody({"endfor", "else"}));
    --loopDepth;
    addChild(node, getPrevious() == "else" ? parseBody({"endfor"})
                                           : makeNode(Node::Block));
    return node;
  }

  Node parseScope(const std::string &tag) {
    Node node = makeNode(Node::With);
    if (tag == "block") {
      parseName();
      accept({"scoped"});
    }
    while (tag == "with" && !isAt({"%}"})) {
      if (!node.children.empty())
        expect(",");
      addChild(node, parseTarget());
      expect("=");
      addChild(node, parseExpression());
    }
    addChild(node, parseBody({"end" + tag}));
    if (tag == "block" && isAtName())
      parseName();
    return node;
  }

  Node parseFilterBlock(Node filters, std::string_view endTag) {
    while (accept({"|"}))
      filters = parseFilter(Node::Filter, std::move(filters));
    return makeNode(Node::FilterBlock, "", parseCapturedBody(endTag),
                    std::move(filters));
  }

  /// Follows the opening parenthesis.
  std::vector<Node> parseParameters() {
    std::vector<Node> parameters;
    while (hasNextItem(")", parameters.empty())) {
      Node parameter = makeNode(Node::Keyword, parseName());
      addChild(parameter,
               accept({"="})
                   ? parseExpression()
                   : makeLiteral(Value::makeUndefined(parameter.name)));
      parameters.push_back(std::move(parameter));
    }
    return parameters;
  }

  /// A macro also takes the special parameters that its body names.
  Node parseMacroBody(std::vector<Node> parameters, std::string_view endTag) {
    const size_t start = position;
    Node macro = makeNode(Node::Macro, "", parseCapturedBody(endTag));
    for (const auto &[kind, name] :
         {std::pair(Node::Splat, "varargs"), std::pair(Node::Keyword, "caller"),
          std::pair(Node::KeywordSplat, "kwargs")})
      if (!std::ranges::contains(parameters, name, &Node::name) &&
          std::any_of(&tokens[start], &peek(), [&](const Token &token) {
            return token.kind == Token::Symbol && token.text == name;
          }))
        parameters.push_back(
            makeNode(kind, name, makeLiteral(Value::makeUndefined(name))));
    for (Node &parameter : parameters)
      addChild(macro, std::move(parameter));
    return macro;
  }

  /// The body becomes the call's argument `caller`.
  Node parseCallBlock() {
    std::vector<Node> parameters;
    if (accept({"("}))
      parameters = parseParameters();
    Node call = parseExpression();
    if (call.kind != Node::Call)
      failUnexpected("a call");
    addChild(call, makeNode(Node::Keyword, "caller",
                            parseMacroBody(std::move(parameters), "endcall")));
    return makePrint(std::move(call));
  }

  /// An expression, or a tuple without parentheses.
  Node parseTuple(bool allowsConditional = true) {
    const auto parseItem = [&] {
      return allowsConditional ? parseExpression() : parseBinary(0);
    };
    Node first = parseItem();
    if (!isAt({","}))
      return first;
    Node tuple = makeNode(Node::Tuple, "", std::move(first));
    while (accept({","}) && !isAt({")", "}}", "%}"}))
      addChild(tuple, parseItem());
    return tuple;
  }

  Node parseExpression() {
    const DepthGuard guard(*this);
    Node node = parseBinary(0);
    while (accept({"if"})) {
      node = makeNode(Node::Conditional, "", parseBinary(0), std::move(node));
      addChild(node, accept({"else"}) ? parseExpression() : makeLiteral({}));
    }
    return node;
  }

  /// `level` is the precedence, lowest first.
  Node parseBinary(int level) {
    constexpr int kComparisonLevel = 2;
    const Symbols levels[] = {
        {"or"}, {"and"}, {}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == std::ssize(levels))
      return parseFilters(parseUnary());
    if (level == kComparisonLevel)
      return parseComparison(level);
    Node node = parseBinary(level + 1);
    while (accept(levels[level])) {
      node = makeNode(Node::Binary, getPrevious(), std::move(node));
      addChild(node, parseBinary(level + 1));
    }
    return node;
  }

  Node parseComparison(int level) {
    if (accept({"not"})) {
      const DepthGuard guard(*this);
      return makeNode(Node::Unary, "not", parseComparison(level));
    }
    Node node = parseBinary(level + 1);
    for (bool isFirst = true;; isFirst = false) {
      const bool isNegated = isAt({"in"}, 1) && accept({"not"});
      if (!accept({"==", "!=", "<", "<=", ">", ">=", "in"}))
        return node;
      const std::string op = isNegated ? "not in" : getPrevious();
      if (isFirst)
        node = makeNode(Node::Comparison, "", std::move(node));
      addChild(node, makeNode(Node::Keyword, op, parseBinary(level + 1)));
    }
  }

  Node parseUnary() {
    if (!accept({"-", "+"}))
      return parsePostfix(parsePrimary());
    const DepthGuard guard(*this);
    const std::string op = getPrevious();
    return makeNode(Node::Unary, op, parseUnary());
  }

  Node parseFilter(Node::Kind kind, Node subject) {
    Node node = makeNode(kind, parseName(), std::move(subject));
    if (accept({"("}))
      parseArguments(node);
    else if (kind == Node::Test &&
             !isAt({"else", "or", "and", "if", "is", "recursive"}) &&
             (peek().kind != Token::Symbol || isAtName() || isAt({"[", "{"})))
      addChild(node, parsePostfix(parsePrimary()));
    return node;
  }

  Node parseFilters(Node node) {
    while (accept({"|", "is"})) {
      const bool isTest = getPrevious() == "is";
      const bool isNegated = isTest && accept({"not"});
      node = parseFilter(isTest ? Node::Test : Node::Filter, std::move(node));
      if (isNegated)
        node = makeNode(Node::Unary, "not", std::move(node));
    }
    return node;
  }

  void parseArguments(Node &call) {
    while (hasNextItem(")", call.children.size() == 1)) {
      if (accept({"*", "**"})) {
        const auto kind =
            getPrevious() == "*" ? Node::Splat : Node::KeywordSplat;
        addChild(call, makeNode(kind, "", parseExpression()));
      } else if (isAt({"="}, 1)) {
        const std::string keyword = parseName();
        expect("=");
        addChild(call, makeNode(Node::Keyword, keyword, parseExpression()));
      } else {
        addChild(call, parseExpression());
      }
    }
  }

  Node parsePostfix(Node node) {
    while (accept({".", "[", "("})) {
      if (getPrevious() == "[") {
        node = parseSubscript(std::move(node));
      } else if (getPrevious() == "(") {
        node = makeNode(Node::Call, "", std::move(node));
        parseArguments(node);
      } else if (peek().kind == Token::Number) {
        node = makeNode(Node::Index, "", std::move(node), parsePrimary());
      } else {
        node = makeNode(Node::Attribute, parseName(), std::move(node));
      }
    }
    return node;
  }

  Node parseSubscript(Node object) {
    const auto parseBound = [&] {
      return isAt({":", "]"}) ? makeLiteral(Value(Value::None)) : parseTuple();
    };
    Node node = makeNode(Node::Index, "", std::move(object), parseBound());
    if (accept({":"})) {
      node.kind = Node::Slice;
      addChild(node, parseBound());
      accept({":"});
      addChild(node, parseBound());
    }
    expect("]");
    return node;
  }

  Node parseNumber() {
    const std::string &text = peek().text;
    Value number;
    if (const std::optional<int64_t> integer = parseInt(text, 0))
      number = Value::makeInt(*integer);
    else if (const std::optional<double> real = parseFloat(text);
             real && text.find_first_of(".eE") != std::string::npos)
      number = Value::makeFloat(*real);
    else
      failHere("a number is invalid or does not fit 64 bits");
    consume();
    return makeLiteral(number);
  }

  Node parsePrimary() {
    if (peek().kind == Token::String) {
      std::string text;
      while (peek().kind == Token::String)
        text += consume().text;
      return makeLiteral(Text(text));
    }
    if (peek().kind == Token::Number)
      return parseNumber();
    if (accept({"true", "True"}))
      return makeLiteral(Value::makeBool(true));
    if (accept({"false", "False"}))
      return makeLiteral(Value::makeBool(false));
    if (accept({"none", "None"}))
      return makeLiteral(Value(Value::None));
    if (isAtName())
      return makeNode(Node::Variable, parseName());
    if (accept({"("})) {
      Node node = isAt({")"}) ? makeNode(Node::Tuple) : parseTuple();
      expect(")");
      return node;
    }
    if (!accept({"[", "{"}))
      failUnexpected("a value");
    const bool isDict = getPrevious() == "{";
    Node node = makeNode(isDict ? Node::Dict : Node::List);
    while (hasNextItem(isDict ? "}" : "]", node.children.empty())) {
      addChild(node, parseExpression());
      if (isDict) {
        expect(":");
        addChild(node, parseExpression());
      }
    }
    return node;
  }

  const std::vector<Token> tokens;
  size_t position = 0;
  int depth = 0;
  int loopDepth = 0;
};

} // namespace

Node parseTemplate(std::string_view source) {
  return Parser(source).parseBlock({});
}

} // namespace rlx::jinja
