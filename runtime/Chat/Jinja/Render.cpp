#include "runtime/Chat/Jinja/Render.h"

#include "runtime/Chat/Jinja/Builtins.h"
#include "runtime/Chat/Jinja/Lexer.h"
#include "runtime/Chat/Jinja/Parser.h"

#include <algorithm>
#include <span>
#include <utility>

namespace rlx::jinja {
namespace {

/// The limit on nodes in progress, which keeps recursion within a small stack.
constexpr int kMaxEvaluationDepth = 300;

struct Scope {
  const Scope *parent;
  /// Alternating names and values.
  Values variables;
  /// Macros hold a weak pointer to this, since they may outlive their scope.
  mutable std::shared_ptr<const Scope *> self;
};

Value findVariable(const Scope *scope, const std::string &name) {
  for (; scope; scope = scope->parent)
    for (size_t index = 0; index < scope->variables.size(); index += 2)
      if (scope->variables[index].getText().bytes == name)
        return scope->variables[index + 1];
  return findGlobal(name);
}

void assignTarget(const Node &target, const Value &value, Scope &scope) {
  if (target.kind == Node::Variable)
    return setEntry(scope.variables, Text(target.name), value);
  if (target.kind == Node::Attribute) {
    const Value object = findVariable(&scope, target.children[0].name);
    if (object.kind != Value::Namespace)
      object.failType("a namespace");
    Values entries = *object.items;
    setEntry(entries, Text(target.name), value);
    // The constructor checks the limits.
    *object.items =
        std::move(*Value(Value::Namespace, std::move(entries)).items);
    return;
  }
  const Values items = value.iterate();
  if (items.size() != target.children.size())
    fail("cannot unpack {} values into {}", items.size(),
         target.children.size());
  for (size_t index = 0; index < items.size(); ++index)
    assignTarget(target.children[index], items[index], scope);
}

/// The state behind the variable `loop`.
struct Loop {
  Value getAttribute(std::string_view name) const {
    const int64_t size = std::ssize(items);
    for (const auto &[key, number] :
         {std::pair("index0", index), std::pair("index", index + 1),
          std::pair("revindex", size - index),
          std::pair("revindex0", size - index - 1), std::pair("length", size),
          std::pair("depth0", depth), std::pair("depth", depth + 1)})
      if (name == key)
        return Value::makeInt(number);
    if (name == "first" || name == "last")
      return Value::makeBool(index == (name == "first" ? 0 : size - 1));
    if (name == "previtem" && index > 0)
      return items[index - 1];
    if (name == "nextitem" && index + 1 < size)
      return items[index + 1];
    return Value::makeUndefined(name);
  }

  Value callMethod(std::string_view name, const Arguments &arguments) {
    const Values &values = arguments.positional;
    if (name == "cycle" && !values.empty())
      return values[index % values.size()];
    if (name != "changed")
      fail("the method '{}' is not supported", name);
    const Value current = makeList(values);
    return Value::makeBool(std::exchange(lastChanged, current) != current);
  }

  int64_t depth;
  Values items;
  int64_t index = 0;
  Value lastChanged;
};

class Renderer {
public:
  explicit Renderer(Values variables) : root{nullptr, std::move(variables)} {}

  Text render(const Node &block) {
    Text output;
    try {
      execute(block, root, output);
    } catch (const Error &error) {
      failAtLine(line, error.message);
    }
    return output;
  }

private:
  enum class Flow : uint8_t { Next, Break, Continue };

  struct DepthGuard {
    DepthGuard(Renderer &renderer, const Node &node) : renderer(renderer) {
      renderer.line = node.line;
      renderer.deadline.check();
      if (++renderer.depth > kMaxEvaluationDepth)
        fail("the template recurses too deeply");
    }
    ~DepthGuard() { --renderer.depth; }
    Renderer &renderer;
  };

  Flow execute(const Node &node, Scope &scope, Text &output) {
    const DepthGuard guard(*this, node);
    const std::vector<Node> &children = node.children;
    switch (node.kind) {
    case Node::Block:
      for (const Node &child : children)
        if (const Flow flow = execute(child, scope, output); flow != Flow::Next)
          return flow;
      break;
    case Node::If:
      for (size_t index = 0; index + 1 < children.size(); index += 2)
        if (evaluate(children[index], scope).isTrue())
          return execute(children[index + 1], scope, output);
      return execute(children.back(), scope, output);
    case Node::For:
      return executeLoop(node, evaluate(children[1], scope), 0, scope, output);
    case Node::Set:
      assignTarget(children[0], evaluate(children[1], scope), scope);
      break;
    case Node::With:
      return executeWith(node, scope, output);
    case Node::Break:
      return Flow::Break;
    case Node::Continue:
      return Flow::Continue;
    default:
      output += evaluate(children[0], scope).str();
    }
    return Flow::Next;
  }

  Flow executeWith(const Node &node, const Scope &scope, Text &output) {
    Scope inner{&scope};
    for (size_t index = 0; index + 1 < node.children.size(); index += 2)
      assignTarget(node.children[index],
                   evaluate(node.children[index + 1], scope), inner);
    return execute(node.children.back(), inner, output);
  }

  Flow executeLoop(const Node &node, const Value &iterable, int64_t loopDepth,
                   const Scope &scope, Text &output) {
    const std::vector<Node> &children = node.children;
    Loop loop{loopDepth, iterable.iterate()};
    if (!children[2].literal.isTrue())
      std::erase_if(loop.items, [&](const Value &item) {
        Scope inner{&scope};
        assignTarget(children[0], item, inner);
        return !evaluate(children[2], inner).isTrue();
      });
    // No container can store this value, so it cannot outlive these references.
    const Value variable(
        Object{[&](const Arguments &arguments) {
                 if (node.name != "recursive")
                   fail("the loop is not marked 'recursive'");
                 Text nested;
                 executeLoop(node, arguments.bind({"iterable"})[0],
                             loopDepth + 1, scope, nested);
                 return Value(std::move(nested));
               },
               [&](std::string_view name) { return loop.getAttribute(name); },
               [&](std::string_view name, const Arguments &arguments) {
                 return loop.callMethod(name, arguments);
               }});
    const Value name = Text("loop");
    for (; loop.index < std::ssize(loop.items); ++loop.index) {
      Scope inner{&scope, {name, variable}};
      assignTarget(children[0], loop.items[loop.index], inner);
      if (execute(children[3], inner, output) == Flow::Break)
        break;
    }
    Scope inner{&scope};
    return loop.items.empty() ? execute(children[4], inner, output)
                              : Flow::Next;
  }

  Value captureBlock(const Node &block, const Scope &scope) {
    Scope inner{&scope};
    Text output;
    execute(block, inner, output);
    return output;
  }

  Arguments evaluateArguments(const Node &node, const Scope &scope,
                              size_t firstIndex = 1) {
    Arguments arguments{deadline};
    size_t deepSize = 0;
    for (const Node &child : std::span(node.children).subspan(firstIndex)) {
      const bool isPositional = child.kind < Node::Keyword;
      const Value value =
          evaluate(isPositional ? child : child.children[0], scope);
      checkValueSize(deepSize += value.deepSize);
      if (isPositional)
        arguments.positional.push_back(value);
      else if (child.kind == Node::Splat)
        arguments.positional.append_range(value.iterate());
      else if (child.kind == Node::Keyword)
        setEntry(arguments.keywords, Text(child.name), value);
      else
        for (const Value &pair : value.getPairs())
          setEntry(arguments.keywords, pair.items->front().getText(),
                   pair.items->back());
    }
    return arguments;
  }

  Value evaluateCall(const Node &node, const Scope &scope) {
    const Node &callee = node.children[0];
    const bool isMethod = callee.kind == Node::Attribute;
    const Value value = evaluate(isMethod ? callee.children[0] : callee, scope);
    if (!isMethod && !value.object)
      value.failType("a function");
    const Arguments arguments = evaluateArguments(node, scope);
    return isMethod ? callMethod(callee.name, value, arguments)
                    : value.object->call(arguments);
  }

  Value callMacro(const Node &macro, const Scope &closure,
                  Arguments arguments) {
    Scope inner{&closure};
    Values &keywords = arguments.keywords;
    for (const Node &parameter : std::span(macro.children).subspan(1)) {
      const Value name = Text(parameter.name);
      size_t index = 0;
      while (index < keywords.size() && keywords[index] != name)
        index += 2;
      Value value;
      if (parameter.kind == Node::Splat) {
        value = makeList(std::exchange(arguments.positional, {}), Value::Tuple);
      } else if (parameter.kind == Node::KeywordSplat) {
        value = {Value::Dict, std::exchange(keywords, {})};
      } else if (index < keywords.size()) {
        value = keywords[index + 1];
        keywords.erase(keywords.begin() + index, keywords.begin() + index + 2);
      } else if (!arguments.positional.empty()) {
        value = arguments.takeFirst();
      } else {
        value = evaluate(parameter.children[0], inner);
      }
      setEntry(inner.variables, name, value);
    }
    if (!arguments.positional.empty() || !keywords.empty())
      fail("a macro is called with an argument that it does not take");
    return captureBlock(macro.children[0], inner);
  }

  Value defineMacro(const Node &macro, const Scope &scope) {
    if (!scope.self)
      scope.self = std::make_shared<const Scope *>(&scope);
    return Value(Object{[this, &macro, closure = std::weak_ptr(scope.self)](
                            const Arguments &arguments) {
      if (closure.expired())
        fail("a macro is called after the end of the scope that defined it");
      return callMacro(macro, **closure.lock(), arguments);
    }});
  }

  Value evaluateContainer(const Node &node, const Scope &scope) {
    Values items = evaluateArguments(node, scope, 0).positional;
    if (node.kind != Node::Dict)
      return makeList(std::move(items),
                      node.kind == Node::Tuple ? Value::Tuple : Value::Plain);
    Values entries;
    for (size_t index = 0; index < items.size(); index += 2) {
      deadline.check();
      setEntry(entries, items[index], items[index + 1]);
    }
    return {Value::Dict, std::move(entries)};
  }

  Value evaluateComparison(const Node &node, Value left, const Scope &scope) {
    for (const Node &operand : std::span(node.children).subspan(1)) {
      Value right = evaluate(operand.children[0], scope);
      if (!applyOperator(operand.name, left, right).isTrue())
        return Value::makeBool(false);
      left = std::move(right);
    }
    return Value::makeBool(true);
  }

  Value evaluate(const Node &node, const Scope &scope) {
    const DepthGuard guard(*this, node);
    switch (node.kind) {
    case Node::Literal:
      return node.literal;
    case Node::Variable:
      return findVariable(&scope, node.name);
    case Node::List:
    case Node::Tuple:
    case Node::Dict:
      return evaluateContainer(node, scope);
    case Node::Call:
      return evaluateCall(node, scope);
    case Node::Macro:
      return defineMacro(node, scope);
    case Node::Block:
      return captureBlock(node, scope);
    default:
      return evaluateOperation(node, evaluate(node.children[0], scope), scope);
    }
  }

  /// `first` is the value of the node's first child.
  Value evaluateOperation(const Node &node, const Value &first,
                          const Scope &scope) {
    const auto evaluateChild = [&](size_t index) {
      return evaluate(node.children[index], scope);
    };
    switch (node.kind) {
    case Node::Attribute:
      return getAttribute(first, node.name);
    case Node::Index:
      return getItem(first, evaluateChild(1));
    case Node::Slice:
      return getSlice(first, evaluateChild(1), evaluateChild(2),
                      evaluateChild(3));
    case Node::Filter:
      return applyFilter(node.name, first, evaluateArguments(node, scope));
    case Node::Test:
      return Value::makeBool(
          applyTest(node.name, first, evaluateArguments(node, scope)));
    case Node::FilterBlock:
      return evaluate(node.children[1], {&scope, {Text(), first}});
    case Node::Comparison:
      return evaluateComparison(node, first, scope);
    case Node::Conditional:
      return evaluateChild(first.isTrue() ? 1 : 2);
    case Node::Unary:
      if (node.name == "not")
        return Value::makeBool(!first.isTrue());
      if (!first.isNumber())
        first.failType("a number");
      return applyOperator("*", first,
                           Value::makeInt(node.name == "-" ? -1 : 1));
    default:
      if (node.name == "and" || node.name == "or")
        return first.isTrue() == (node.name == "or") ? first : evaluateChild(1);
      return applyOperator(node.name, first, evaluateChild(1));
    }
  }

  Scope root;
  const Deadline deadline;
  int depth = 0;
  int line = 1;
};

} // namespace

Text renderTemplate(std::string_view source, Values variables) {
  return Renderer(std::move(variables)).render(parseTemplate(source));
}

} // namespace rlx::jinja
