// The filters of lists, dicts and other iterables.
#include "runtime/Chat/Jinja/Builtins.h"

#include <algorithm>
#include <map>

namespace rlx::jinja {
namespace {

/// Each `map` that applies `map` recurses once.
constexpr size_t kMaxMapArgumentCount = 16;

Values splitString(const Value &text, const char *separator,
                   const Deadline &deadline) {
  return callMethod("split", text, {deadline, {Text(separator)}}).iterate();
}

/// Reads an attribute path such as "function.name" or "0" from each item. An
/// absent path gives the item itself.
class KeyGetter {
public:
  KeyGetter(const Value &path, const Deadline &deadline,
            bool ignoresCase = false, Value defaultValue = {})
      : deadline(deadline), ignoresCase(ignoresCase),
        defaultValue(std::move(defaultValue)) {
    if (path.kind == Value::String)
      keys = splitString(path, ".", deadline);
    else if (path.isPresent())
      keys = {path};
    for (Value &key : keys)
      if (const auto index = parseInt(key.str().bytes, 10))
        key = Value::makeInt(*index);
  }

  Value operator()(Value item) const {
    deadline.check();
    for (const Value &key : keys) {
      item = getItem(item, key);
      if (item.kind == Value::Undefined && defaultValue.isPresent())
        item = defaultValue;
    }
    if (ignoresCase && item.kind == Value::String)
      return convertCase(item.getText(), LetterCase::Lower);
    return item;
  }

private:
  const Deadline &deadline;
  bool ignoresCase;
  Value defaultValue;
  Values keys;
};

Values sortByKey(const Values &items, bool isReversed,
                 const std::function<Value(const Value &)> &getKey) {
  Values keys;
  std::vector<size_t> order;
  for (const Value &item : items) {
    order.push_back(keys.size());
    keys.push_back(getKey(item));
  }
  std::stable_sort(order.begin(), order.end(), [&](size_t left, size_t right) {
    return isReversed ? keys[right] < keys[left] : keys[left] < keys[right];
  });
  Values sorted;
  for (const size_t index : order)
    sorted.push_back(items[index]);
  return sorted;
}

Value sortItems(const Value &subject, const Arguments &arguments) {
  const Values options =
      arguments.bind({"reverse", "case_sensitive", "attribute"});
  std::vector<KeyGetter> getters;
  for (const Value &path :
       options[2].kind == Value::String
           ? splitString(options[2], ",", arguments.deadline)
           : Values{options[2]})
    getters.emplace_back(path, arguments.deadline, !options[1].isTrue());
  return makeList(
      sortByKey(subject.iterate(), options[0].isTrue(), [&](const Value &item) {
        Values key;
        for (const KeyGetter &getKey : getters)
          key.push_back(getKey(item));
        return makeList(std::move(key));
      }));
}

Value sortDict(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"case_sensitive", "by", "reverse"});
  const Value index = Value::makeInt(options[1].str().bytes == "value");
  return makeList(
      sortByKey(subject.getPairs(), options[2].isTrue(),
                KeyGetter(index, arguments.deadline, !options[0].isTrue())));
}

Value groupItems(const Value &subject, const Arguments &arguments) {
  const Values options =
      arguments.bind({"attribute", "default", "case_sensitive"});
  const KeyGetter getKey(options[0], arguments.deadline, !options[2].isTrue(),
                         options[1]);
  const KeyGetter getGrouper(options[0], arguments.deadline, false, options[1]);
  const Values items = sortByKey(subject.iterate(), false, getKey);
  Values groups;
  for (auto begin = items.begin(); begin != items.end();) {
    const Value key = getKey(*begin);
    const auto end =
        std::find_if(begin + 1, items.end(),
                     [&](const Value &item) { return getKey(item) != key; });
    groups.push_back(makeList(
        {getGrouper(*begin), makeList(Values(begin, end))}, Value::Group));
    begin = end;
  }
  return makeList(std::move(groups));
}

Value removeDuplicates(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"case_sensitive", "attribute"});
  const KeyGetter getKey(options[1], arguments.deadline, !options[0].isTrue());
  Values keys, items;
  for (const Value &item : subject.iterate())
    if (Value key = getKey(item); !std::ranges::contains(keys, key)) {
      keys.push_back(std::move(key));
      items.push_back(item);
    }
  return makeList(std::move(items), Value::Generator);
}

template <bool IsMaximum>
Value findExtremum(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"case_sensitive", "attribute"});
  const Values sorted = sortByKey(
      subject.iterate(), IsMaximum,
      KeyGetter(options[1], arguments.deadline, !options[0].isTrue()));
  return sorted.empty() ? Value() : sorted.front();
}

Value sumItems(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"attribute", "start"});
  const KeyGetter getKey(options[0], arguments.deadline);
  Value sum = options[1].isPresent() ? options[1] : Value::makeInt(0);
  for (const Value &item : subject.iterate())
    sum = applyOperator("+", sum, getKey(item));
  return sum;
}

Value joinSequence(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"d", "attribute"});
  const KeyGetter getKey(options[1], arguments.deadline);
  Values items = subject.iterate();
  for (Value &item : items)
    item = getKey(item);
  return joinItems(items, options[0].str());
}

template <bool KeepsMatches, bool HasAttribute>
Value selectItems(const Value &subject, const Arguments &arguments) {
  Arguments testArguments = arguments;
  const KeyGetter getKey(HasAttribute ? testArguments.takeFirst() : Value(),
                         arguments.deadline);
  const Value test = testArguments.takeFirst();
  Values items;
  for (const Value &item : subject.isTrue() ? subject.iterate() : Values()) {
    const Value key = getKey(item);
    if ((test.isPresent() ? applyTest(test.getText().bytes, key, testArguments)
                          : key.isTrue()) == KeepsMatches)
      items.push_back(item);
  }
  return makeList(std::move(items), Value::Generator);
}

Value mapItems(const Value &subject, const Arguments &arguments) {
  if (arguments.positional.size() > kMaxMapArgumentCount)
    fail("map has more than {} arguments", kMaxMapArgumentCount);
  Arguments filterArguments = arguments;
  const Value filter = filterArguments.takeFirst();
  const Values options =
      filter.isPresent() ? Values(2) : arguments.bind({"attribute", "default"});
  const KeyGetter getKey(options[0], arguments.deadline, false, options[1]);
  Values items = subject.isTrue() ? subject.iterate() : Values();
  size_t deepSize = 0;
  for (Value &item : items) {
    item = getKey(item);
    if (filter.isPresent())
      item = applyFilter(filter.getText().bytes, item, filterArguments);
    checkValueSize(deepSize += item.deepSize);
  }
  return makeList(std::move(items), Value::Generator);
}

/// `batch` takes the size of each row, and `slice` the number of rows.
template <bool IsBatch>
Value splitIntoRows(const Value &subject, const Arguments &arguments) {
  const Values options =
      arguments.bind({IsBatch ? "linecount" : "slices", "fill_with"});
  const Values items = subject.iterate();
  const int64_t count = options[0].getInt(), size = std::ssize(items);
  if (count <= 0 || count > int64_t{kMaxValueBytes / sizeof(Value)})
    fail("the row count or size {} is out of range", count);
  Values rows;
  for (int64_t begin = 0; IsBatch ? begin < size : std::ssize(rows) < count;) {
    const int64_t rowSize =
        IsBatch ? std::min(count, size - begin)
                : size / count + (std::ssize(rows) < size % count);
    Values row(items.begin() + begin, items.begin() + begin + rowSize);
    if (options[1].isPresent())
      row.resize(IsBatch ? count : size / count + 1, options[1]);
    rows.push_back(makeList(std::move(row)));
    begin += rowSize;
  }
  return makeList(std::move(rows), Value::Generator);
}

/// Does not copy a list, since templates do this for every message.
Value convertToList(const Value &subject, const Arguments &) {
  return subject.kind == Value::List && subject.subtype == Value::Plain
             ? subject
             : makeList(subject.iterate());
}

Value getLength(const Value &subject, const Arguments &arguments) {
  if (subject.kind == Value::String)
    return Value::makeInt(subject.getText().getCharacterCount());
  return Value::makeInt(subject.kind == Value::List ? subject.items->size()
                                                    : subject.iterate().size());
}

template <int64_t Index>
Value getEndItem(const Value &subject, const Arguments &arguments) {
  const bool isIndexable =
      subject.kind == Value::String || subject.kind == Value::List;
  Value item =
      getItem(isIndexable ? subject : convertToList(subject, arguments),
              Value::makeInt(Index));
  if (Index == 0 && subject.subtype == Value::Generator &&
      !subject.items->empty())
    subject.items->erase(subject.items->begin());
  return item;
}

Value reverseItems(const Value &subject, const Arguments &) {
  if (subject.kind == Value::String)
    return getSlice(subject, {}, {}, Value::makeInt(-1));
  Values items = subject.iterate();
  std::ranges::reverse(items);
  return makeList(std::move(items), subject.subtype == Value::Generator
                                        ? Value::Plain
                                        : Value::Generator);
}

Value getDictItems(const Value &subject, const Arguments &) {
  return makeList(subject.kind == Value::Undefined ? Values()
                                                   : subject.getPairs(),
                  Value::Generator);
}

} // namespace

Filter findSequenceFilter(std::string_view name) {
  static const std::map<std::string_view, Filter> filters = {
      {"batch", splitIntoRows<true>},
      {"count", getLength},
      {"dictsort", sortDict},
      {"first", getEndItem<0>},
      {"groupby", groupItems},
      {"items", getDictItems},
      {"join", joinSequence},
      {"last", getEndItem<-1>},
      {"length", getLength},
      {"list", convertToList},
      {"map", mapItems},
      {"max", findExtremum<true>},
      {"min", findExtremum<false>},
      {"reject", selectItems<false, false>},
      {"rejectattr", selectItems<false, true>},
      {"reverse", reverseItems},
      {"select", selectItems<true, false>},
      {"selectattr", selectItems<true, true>},
      {"slice", splitIntoRows<false>},
      {"sort", sortItems},
      {"sum", sumItems},
      {"unique", removeDuplicates}};
  const auto found = filters.find(name);
  return found == filters.end() ? nullptr : found->second;
}

} // namespace rlx::jinja
