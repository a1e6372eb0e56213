#include "runtime/Chat/Jinja/Builtins.h"

#include <algorithm>
#include <cmath>

namespace rlx::jinja {
namespace {

bool contains(const Value &container, const Value &item) {
  if (container.kind == Value::String)
    return container.getText().bytes.contains(item.getText().bytes);
  if (container.kind == Value::Dict)
    return container.find(item) != nullptr;
  return std::ranges::contains(container.iterate(), item);
}

Value makeCheckedInt(__int128 value) {
  if (value != static_cast<int64_t>(value))
    fail("an integer does not fit 64 bits");
  return Value::makeInt(static_cast<int64_t>(value));
}

Value computeIntPower(Value base, int64_t exponent) {
  Value result = Value::makeInt(1);
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2)
      result = makeCheckedInt(__int128{result.getInt()} * base.getInt());
    if (exponent > 1)
      base = makeCheckedInt(__int128{base.getInt()} * base.getInt());
  }
  return result;
}

double computeFloat(std::string_view op, double x, double y) {
  if (op == "%" || op == "//") {
    double remainder = std::fmod(x, y);
    if (remainder != 0 && (remainder < 0) != (y < 0))
      remainder += y;
    return op == "%" ? std::copysign(remainder, y)
                     : std::round((x - remainder) / y);
  }
  return op == "+"   ? x + y
         : op == "-" ? x - y
         : op == "*" ? x * y
         : op == "/" ? x / y
                     : std::pow(x, y);
}

Value computeNumber(std::string_view op, const Value &left,
                    const Value &right) {
  const double x = left.getFloat(), y = right.getFloat();
  if (y == 0 && (op[0] == '/' || op == "%"))
    fail("division by zero");
  if (op == "/" || (op == "**" && y < 0) || left.kind == Value::Float ||
      right.kind == Value::Float)
    return Value::makeFloat(computeFloat(op, x, y));
  if (op == "**")
    return computeIntPower(left, right.getInt());
  const __int128 a = left.getInt(), b = right.getInt();
  if (op != "%" && op != "//")
    return makeCheckedInt(op == "+" ? a + b : op == "-" ? a - b : a * b);
  const __int128 remainder = ((a % b) + b) % b;
  return makeCheckedInt(op == "%" ? remainder : (a - remainder) / b);
}

/// Adding a plain string to markup escapes it.
Value concatenateStrings(const Value &left, const Value &right) {
  const bool isMarkup =
      left.subtype == Value::Markup || right.subtype == Value::Markup;
  const auto getOperand = [&](const Value &value) {
    return isMarkup && value.subtype != Value::Markup
               ? escapeHtml(value.getText())
               : value.getText();
  };
  Text result = getOperand(left);
  result += getOperand(right);
  return {std::move(result), isMarkup ? Value::Markup : Value::Plain};
}

Value repeatSequence(const Value &sequence, int64_t count) {
  if (sequence.kind == Value::String)
    return {sequence.getText().repeat(count), sequence.subtype};
  Values items;
  for (; count > 0 && !sequence.items->empty(); --count) {
    items.append_range(*sequence.items);
    checkValueSize(items.size() * sizeof(Value));
  }
  return makeList(std::move(items), sequence.subtype == Value::Plain
                                        ? Value::Plain
                                        : Value::Tuple);
}

bool isSequence(const Value &value) {
  return value.kind == Value::String || value.kind == Value::List;
}

/// Templates test whether a method is defined, or call it directly.
Value getUnboundMethod() {
  return Value(Object{[](const Arguments &) -> Value {
    fail("a method must be called where it is looked up");
  }});
}

} // namespace

Value getItem(const Value &object, const Value &key) {
  if (object.kind == Value::Undefined)
    object.failType("a subscriptable value");
  if (const Value *found = object.find(key))
    return *found;
  if (key.kind == Value::String) {
    const std::string &name = key.getText().bytes;
    if (object.object && object.object->getAttribute)
      return object.object->getAttribute(name);
    if (object.subtype == Value::Group && (name == "grouper" || name == "list"))
      return (*object.items)[name == "list" ? 1 : 0];
    return hasMethod(object, name) ? getUnboundMethod()
                                   : Value::makeUndefined(name);
  }
  if ((key.kind != Value::Int && key.kind != Value::Bool) ||
      !isSequence(object))
    return {};
  const bool isList = object.kind == Value::List;
  const int64_t size =
      isList ? std::ssize(*object.items) : object.getText().getCharacterCount();
  const int64_t index = key.getInt() + (key.getInt() < 0 ? size : 0);
  if (index < 0 || index >= size)
    return {};
  return isList ? (*object.items)[index]
                : getSlice(object, Value::makeInt(index),
                           Value::makeInt(index + 1), {});
}

Value getAttribute(const Value &object, std::string_view name) {
  return hasMethod(object, name) ? getUnboundMethod()
                                 : getItem(object, Text(name));
}

Value getSlice(const Value &object, const Value &start, const Value &stop,
               const Value &step) {
  const bool isList = object.kind == Value::List;
  const std::vector<uint32_t> offsets =
      isList ? std::vector<uint32_t>() : object.getText().getCharacterOffsets();
  const int64_t size =
      isList ? std::ssize(*object.items) : std::ssize(offsets) - 1;
  const int64_t stride =
      step.isPresent() ? std::clamp(step.getInt(), -size - 1, size + 1) : 1;
  if (stride == 0)
    fail("a slice's step is zero");
  const int64_t low = stride < 0 ? -1 : 0, high = size + low;
  const auto resolveBound = [&](const Value &bound, int64_t defaultIndex) {
    if (!bound.isPresent())
      return defaultIndex;
    return std::clamp(bound.getInt() + (bound.getInt() < 0 ? size : 0), low,
                      high);
  };
  const int64_t first = resolveBound(start, stride < 0 ? high : low);
  const int64_t end = resolveBound(stop, stride < 0 ? low : high);
  Values items;
  Text text;
  for (int64_t index = first; stride < 0 ? index > end : index < end;
       index += stride) {
    if (isList)
      items.push_back((*object.items)[index]);
    else
      text += object.getText().substr(offsets[index],
                                      offsets[index + 1] - offsets[index]);
  }
  if (!isList)
    return {std::move(text), object.subtype};
  return makeList(std::move(items),
                  object.subtype == Value::Plain ? Value::Plain : Value::Tuple);
}

Value applyOperator(std::string_view op, const Value &left,
                    const Value &right) {
  if (op == "==" || op == "!=")
    return Value::makeBool((left == right) == (op == "=="));
  if (op[0] == '<' || op[0] == '>')
    return Value::makeBool((op[0] == '<' ? left < right : right < left) ||
                           (op.ends_with('=') && left == right));
  if (op == "in" || op == "not in")
    return Value::makeBool(contains(right, left) == (op == "in"));
  if (op == "~")
    return left.str() += right.str();
  if (op == "+" && left.kind == Value::String)
    return concatenateStrings(left, right);
  if (op == "+" && left.kind == Value::List && right.kind == Value::List) {
    Values items = *left.items;
    items.append_range(*right.items);
    return makeList(std::move(items),
                    left.subtype == Value::Tuple ? Value::Tuple : Value::Plain);
  }
  if (op == "*" && isSequence(left))
    return repeatSequence(left, right.getInt());
  if (op == "*" && isSequence(right))
    return repeatSequence(right, left.getInt());
  if (op == "%" && left.kind == Value::String)
    return formatWithPercent(left.getText(), right);
  return computeNumber(op, left, right);
}

} // namespace rlx::jinja
