// The values of a template, which behave as Python's do.
#pragma once

#include "runtime/Chat/Jinja/Deadline.h"
#include "runtime/Chat/Jinja/Text.h"

#include <functional>
#include <memory>

namespace rlx::jinja {

/// The limit on the nesting of lists and dicts.
constexpr int kMaxNestingDepth = 64;

struct Object;
struct Value;
using Values = std::vector<Value>;

/// Copies share their contents. Only namespaces and generators are mutable.
struct Value {
  enum Kind : uint8_t {
    Undefined,
    None,
    Bool,
    Int,
    Float,
    String,
    List,
    Dict,
    Namespace,
    /// A function, a macro, `loop` or a cycler.
    Callable
  };
  enum Subtype : uint8_t {
    Plain,
    /// A string that `safe` or `escape` returned.
    Markup,
    // The rest are of the kind `List`.
    Tuple,
    /// A tuple with the attributes `grouper` and `list`.
    Group,
    /// Always true, and empty after one iteration.
    Generator
  };

  Value() = default;
  explicit Value(Kind kind) : kind(kind) {}
  Value(Text text, Subtype subtype = Plain);
  /// A dict or a namespace takes alternating keys and values, each key once.
  Value(Kind kind, Values contents, Subtype subtype = Plain);
  explicit Value(Object object);
  static Value makeBool(bool value);
  static Value makeInt(int64_t value);
  static Value makeFloat(double value);
  /// `name` appears in the error for using it.
  static Value makeUndefined(std::string_view name);

  bool isNumber() const { return kind >= Bool && kind <= Float; }
  /// Neither undefined nor none.
  bool isPresent() const { return kind > None; }
  bool isTrue() const;

  /// These throw `Error` for a value of another kind.
  const Text &getText() const;
  int64_t getInt() const;
  double getFloat() const;
  /// The items that a loop visits.
  Values iterate() const;
  /// A dict's (key, value) tuples.
  Values getPairs() const;
  [[noreturn]] void failType(std::string_view expected) const;

  /// In a dict or a namespace. Null if absent.
  const Value *find(const Value &key) const;
  /// Python's `str` and `repr`.
  Text str() const;
  Text repr() const;

  bool operator==(const Value &other) const;
  bool operator<(const Value &other) const;

  Kind kind = Undefined;
  Subtype subtype = Plain;
  int nestingDepth = 0;
  /// Its bytes if nothing were shared, which bounds the cost of a traversal.
  size_t deepSize = sizeof(Value);
  union {
    int64_t intValue = 0;
    double floatValue;
  };
  std::shared_ptr<const Text> text;
  std::shared_ptr<Values> items;
  std::shared_ptr<const Object> object;
};

/// Sets `key` in a list of alternating keys and values.
void setEntry(Values &entries, const Value &key, const Value &value);

inline Value makeList(Values items, Value::Subtype subtype = Value::Plain) {
  return {Value::List, std::move(items), subtype};
}

/// The arguments of a call.
struct Arguments {
  /// The value of each of `parameters`, or undefined. Throws `Error` if there
  /// is any other argument.
  Values bind(std::initializer_list<std::string_view> parameters) const;
  /// Removes the first positional argument, or returns undefined.
  Value takeFirst();

  const Deadline &deadline;
  Values positional;
  /// Alternating names and values.
  Values keywords;
};

/// The behaviour of a `Callable` value. Members other than `call` may be empty.
struct Object {
  std::function<Value(const Arguments &)> call;
  std::function<Value(std::string_view name)> getAttribute;
  std::function<Value(std::string_view name, const Arguments &)> callMethod;
};

} // namespace rlx::jinja
