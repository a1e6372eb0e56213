// The global functions of Jinja2 and of transformers.
#include "runtime/Chat/Jinja/Builtins.h"

#include <ctime>
#include <map>
#include <utility>

namespace rlx::jinja {
namespace {

/// As in Jinja2's sandbox.
constexpr size_t kMaxRangeLength = 100000;

Value makeRange(const Arguments &arguments) {
  const Values bounds = arguments.bind({"start", "stop", "step"});
  const bool hasStart = bounds[1].isPresent();
  const int64_t stop = bounds[hasStart ? 1 : 0].getInt();
  const int64_t step = bounds[2].isPresent() ? bounds[2].getInt() : 1;
  Values items;
  for (__int128 item = hasStart ? bounds[0].getInt() : 0;
       step < 0 ? item > stop : item < stop; item += step) {
    if (items.size() == kMaxRangeLength)
      fail("a range has more than {} items", kMaxRangeLength);
    items.push_back(Value::makeInt(static_cast<int64_t>(item)));
  }
  return makeList(std::move(items));
}

template <Value::Kind Kind>
Value makeMapping(const Arguments &arguments) {
  Values entries;
  for (const Value &source : arguments.positional)
    for (const Value &pair :
         source.kind == Value::Dict ? source.getPairs() : source.iterate()) {
      arguments.deadline.check();
      const Values parts = pair.iterate();
      if (parts.size() != 2)
        fail("a dict entry has {} items, but needs 2", parts.size());
      setEntry(entries, parts[0], parts[1]);
    }
  for (size_t index = 0; index < arguments.keywords.size(); index += 2)
    setEntry(entries, arguments.keywords[index], arguments.keywords[index + 1]);
  return {Kind, std::move(entries)};
}

Value raiseException(const Arguments &arguments) {
  fail("{}", arguments.bind({"message"})[0].str().bytes);
}

Value formatCurrentTime(const Arguments &arguments) {
  const Text format = arguments.bind({"format"})[0].getText();
  const std::time_t now = std::time(nullptr);
  std::tm localTime{};
  localtime_r(&now, &localTime);
  char buffer[256];
  const size_t size =
      std::strftime(buffer, sizeof buffer, format.bytes.c_str(), &localTime);
  return Text({buffer, size}, format.isUntrusted());
}

Value makeJoiner(const Arguments &arguments) {
  const Value option = arguments.bind({"sep"})[0];
  Value joiner(Object{[separator = option.isPresent() ? option.str() : ", ",
                       isFirst = true](const Arguments &) mutable {
    return Value(std::exchange(isFirst, false) ? Text() : separator);
  }});
  joiner.deepSize += option.deepSize;
  return joiner;
}

Value makeCycler(const Arguments &arguments) {
  if (arguments.positional.empty())
    fail("a cycler needs at least one item");
  const std::shared_ptr<Values> items = makeList(arguments.positional).items;
  const auto index = std::make_shared<size_t>(0);
  return Value(Object{
      [](const Arguments &) -> Value { fail("a cycler is not callable"); },
      [=](std::string_view name) {
        return name == "current" ? (*items)[*index]
                                 : Value::makeUndefined(name);
      },
      [=](std::string_view name, const Arguments &) {
        if (name != "next" && name != "reset")
          fail("the method '{}' is not supported", name);
        const Value result =
            name == "next" ? (*items)[*index] : Value(Value::None);
        *index = name == "next" ? (*index + 1) % items->size() : 0;
        return result;
      }});
}

} // namespace

Value findGlobal(std::string_view name) {
  static const std::map<std::string_view, Value (*)(const Arguments &)>
      functions = {{"cycler", makeCycler},
                   {"dict", makeMapping<Value::Dict>},
                   {"joiner", makeJoiner},
                   {"namespace", makeMapping<Value::Namespace>},
                   {"raise_exception", raiseException},
                   {"range", makeRange},
                   {"strftime_now", formatCurrentTime}};
  const auto found = functions.find(name);
  return found == functions.end() ? Value::makeUndefined(name)
                                  : Value(Object{found->second});
}

} // namespace rlx::jinja
