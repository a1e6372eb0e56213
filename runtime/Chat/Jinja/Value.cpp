#include "runtime/Chat/Jinja/Value.h"

#include <algorithm>
#include <utility>

namespace rlx::jinja {

Value::Value(Text text, Subtype subtype)
    : kind(String), subtype(subtype), deepSize(sizeof(Value) + text.size()),
      text(std::make_shared<Text>(std::move(text))) {}

Value::Value(Kind kind, Values contents, Subtype subtype)
    : kind(kind), subtype(subtype),
      items(std::make_shared<Values>(std::move(contents))) {
  for (const Value &item : *items) {
    // These own other values, so storing them could create a cycle.
    if (item.kind == Namespace || (item.object && item.object->getAttribute))
      fail("a namespace, a loop or a cycler cannot be stored in another value");
    deepSize += item.deepSize;
    nestingDepth = std::max(nestingDepth, item.nestingDepth + 1);
  }
  checkValueSize(deepSize);
  if (nestingDepth > kMaxNestingDepth)
    fail("values nest more than {} deep", kMaxNestingDepth);
}

Value::Value(Object object)
    : kind(Callable), object(std::make_shared<Object>(std::move(object))) {}

Value Value::makeBool(bool value) {
  Value result(Bool);
  result.intValue = value ? 1 : 0;
  return result;
}

Value Value::makeInt(int64_t value) {
  Value result(Int);
  result.intValue = value;
  return result;
}

Value Value::makeFloat(double value) {
  Value result(Float);
  result.floatValue = value;
  return result;
}

Value Value::makeUndefined(std::string_view name) {
  Value result{Text(name)};
  result.kind = Undefined;
  return result;
}

bool Value::isTrue() const {
  if (isNumber())
    return getFloat() != 0;
  if (kind == String)
    return text->size() > 0;
  if (kind == List || kind == Dict)
    return subtype == Generator || !items->empty();
  return isPresent();
}

void Value::failType(std::string_view expected) const {
  if (kind == Undefined && text)
    fail("'{}' is undefined", text->bytes);
  constexpr const char *kNames[] = {
      "undefined", "none",   "a boolean", "an integer",  "a float",
      "a string",  "a list", "a dict",    "a namespace", "a function"};
  fail("expected {} but found {}", expected, kNames[kind]);
}

const Text &Value::getText() const {
  if (kind != String)
    failType("a string");
  return *text;
}

int64_t Value::getInt() const {
  if (kind != Int && kind != Bool)
    failType("an integer");
  return intValue;
}

double Value::getFloat() const {
  if (!isNumber())
    failType("a number");
  return kind == Float ? floatValue : static_cast<double>(intValue);
}

Values Value::iterate() const {
  if (kind == List)
    return subtype == Generator ? std::exchange(*items, {}) : *items;
  Values result;
  if (kind == Dict) {
    for (size_t index = 0; index < items->size(); index += 2)
      result.push_back((*items)[index]);
  } else if (kind == String) {
    checkValueSize(text->size() * sizeof(Value));
    const std::vector<uint32_t> offsets = text->getCharacterOffsets();
    for (size_t index = 0; index + 1 < offsets.size(); ++index)
      result.emplace_back(
          text->substr(offsets[index], offsets[index + 1] - offsets[index]));
  } else if (kind != Undefined) {
    failType("an iterable");
  }
  return result;
}

Values Value::getPairs() const {
  if (kind != Dict)
    failType("a dict");
  Values pairs;
  for (size_t index = 0; index < items->size(); index += 2)
    pairs.push_back(makeList({(*items)[index], (*items)[index + 1]}, Tuple));
  return pairs;
}

const Value *Value::find(const Value &key) const {
  if (kind == Dict || kind == Namespace)
    for (size_t index = 0; index < items->size(); index += 2)
      if ((*items)[index] == key)
        return &(*items)[index + 1];
  return nullptr;
}

bool Value::operator==(const Value &other) const {
  if (isNumber() && other.isNumber())
    return kind == Float || other.kind == Float ? getFloat() == other.getFloat()
                                                : intValue == other.intValue;
  if (kind != other.kind)
    return false;
  if (kind == String)
    return text->bytes == other.text->bytes;
  if (items == other.items)
    return object == other.object;
  if (kind != Dict)
    return kind == List && (subtype == Plain) == (other.subtype == Plain) &&
           *items == *other.items;
  for (size_t index = 0; index < items->size(); index += 2)
    if (const Value *match = other.find((*items)[index]);
        !match || *match != (*items)[index + 1])
      return false;
  return items->size() == other.items->size();
}

bool Value::operator<(const Value &other) const {
  if (kind == List && other.kind == List) {
    const auto [left, right] = std::ranges::mismatch(*items, *other.items);
    return right != other.items->end() &&
           (left == items->end() || *left < *right);
  }
  if (kind == Int && other.kind == Int)
    return intValue < other.intValue;
  return kind == String ? text->bytes < other.getText().bytes
                        : getFloat() < other.getFloat();
}

void setEntry(Values &entries, const Value &key, const Value &value) {
  for (size_t index = 0; index < entries.size(); index += 2)
    if (entries[index] == key) {
      entries[index + 1] = value;
      return;
    }
  entries.push_back(key);
  entries.push_back(value);
}

Values
Arguments::bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size())
    fail("a call has {} arguments, but the maximum is {}", positional.size(),
         parameters.size());
  Values values = positional;
  values.resize(parameters.size());
  for (size_t index = 0; index < keywords.size(); index += 2) {
    const std::string &name = keywords[index].getText().bytes;
    const auto *found = std::ranges::find(parameters, name);
    if (found == parameters.end())
      fail("the argument '{}' is not supported", name);
    values[found - parameters.begin()] = keywords[index + 1];
  }
  return values;
}

Value Arguments::takeFirst() {
  if (positional.empty())
    return {};
  Value first = positional.front();
  positional.erase(positional.begin());
  return first;
}

} // namespace rlx::jinja
