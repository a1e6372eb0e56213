// The tests of the `is` operator.
#include "runtime/Chat/Jinja/Builtins.h"

#include <map>

namespace rlx::jinja {
namespace {

using UnaryTest = bool (*)(const Value &);

template <Value::Kind Kind>
bool hasKind(const Value &value) {
  return value.kind == Kind;
}

bool isIterable(const Value &value) {
  return value.kind == Value::Undefined ||
         (value.kind >= Value::String && value.kind <= Value::Dict);
}

bool isDivisible(const Value &value, const Value &divisor) {
  return applyOperator("%", value, divisor) == Value::makeInt(0);
}

const std::map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
    {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
    {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
    {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};

const std::map<std::string_view, UnaryTest> kUnaryTests = {
    {"undefined", hasKind<Value::Undefined>},
    {"none", hasKind<Value::None>},
    {"boolean", hasKind<Value::Bool>},
    {"integer", hasKind<Value::Int>},
    {"float", hasKind<Value::Float>},
    {"string", hasKind<Value::String>},
    {"mapping", hasKind<Value::Dict>},
    {"iterable", isIterable},
    {"defined", [](const Value &x) { return x.kind != Value::Undefined; }},
    {"number", [](const Value &x) { return x.isNumber(); }},
    {"true",
     [](const Value &x) { return x.kind == Value::Bool && x.isTrue(); }},
    {"false",
     [](const Value &x) { return x.kind == Value::Bool && !x.isTrue(); }},
    {"sequence",
     [](const Value &x) {
       return isIterable(x) && x.subtype != Value::Generator;
     }},
    {"callable",
     [](const Value &x) {
       return x.kind == Value::Callable || x.kind == Value::Undefined;
     }},
    {"escaped", [](const Value &x) { return x.subtype == Value::Markup; }},
    {"even", [](const Value &x) { return isDivisible(x, Value::makeInt(2)); }},
    {"odd", [](const Value &x) { return !isDivisible(x, Value::makeInt(2)); }},
    {"filter",
     [](const Value &x) { return findFilter(x.str().bytes) != nullptr; }}};

bool isOtherTest(std::string_view name) {
  return name == "divisibleby" || name == "sameas" || name == "lower" ||
         name == "upper" || name == "test";
}

} // namespace

bool applyTest(std::string_view name, const Value &subject,
               const Arguments &arguments) {
  if (const auto found = kUnaryTests.find(name); found != kUnaryTests.end()) {
    arguments.bind({});
    return found->second(subject);
  }
  if (const auto found = kComparisons.find(name); found != kComparisons.end())
    return applyOperator(found->second, subject, arguments.bind({"other"})[0])
        .isTrue();
  if (!isOtherTest(name))
    fail("the test '{}' is not supported", name);
  if (name == "divisibleby")
    return isDivisible(subject, arguments.bind({"num"})[0]);
  if (name == "sameas") {
    const Value other = arguments.bind({"other"})[0];
    return subject.kind == other.kind && subject.kind != Value::Undefined &&
           subject.items == other.items && subject == other;
  }
  const Text text = subject.str();
  if (name == "test")
    return kUnaryTests.contains(text.bytes) ||
           kComparisons.contains(text.bytes) || isOtherTest(text.bytes);
  return callMethod(name == "lower" ? "islower" : "isupper", text, arguments)
      .isTrue();
}

} // namespace rlx::jinja
