// Operators, filters, tests, methods and global functions.
#pragma once

#include "runtime/Chat/Jinja/Value.h"

#include <optional>

namespace rlx::jinja {

// Operators.cpp
/// `object[key]` and `object.name`.
Value getItem(const Value &object, const Value &key);
Value getAttribute(const Value &object, std::string_view name);
Value getSlice(const Value &object, const Value &start, const Value &stop,
               const Value &step);
Value applyOperator(std::string_view op, const Value &left, const Value &right);

// Filters.cpp and Tests.cpp. The `find` functions return null if the name is
// unknown, and the `apply` ones throw `Error`.
using Filter = Value (*)(const Value &subject, const Arguments &arguments);
Filter findFilter(std::string_view name);
Filter findSequenceFilter(std::string_view name);
Value applyFilter(std::string_view name, const Value &subject,
                  const Arguments &arguments);
bool applyTest(std::string_view name, const Value &subject,
               const Arguments &arguments);

// Methods.cpp
bool hasMethod(const Value &object, std::string_view name);
Value callMethod(std::string_view name, const Value &object,
                 const Arguments &arguments);
Text joinItems(const Values &items, const Text &separator);

// Globals.cpp. Undefined if there is no such function.
Value findGlobal(std::string_view name);

// Serialize.cpp. The arguments are those of transformers' `tojson`.
Value dumpJson(const Value &value, const Arguments &arguments);

// Format.cpp
/// `format % operands`, and `format.format(arguments)`.
Text formatWithPercent(const Text &format, const Value &operands);
Text formatWithBraces(const Text &format, const Arguments &arguments);
/// As printf's %.{precision}{type}, for the types e, f and g.
std::string formatFloat(double value, char type, int64_t precision);
/// Python's `int` and `float` of a string. Nothing if it is not a number.
std::optional<int64_t> parseInt(std::string_view text, int64_t base);
std::optional<double> parseFloat(std::string_view text);
/// Throws `Error` unless `value` fits 64 bits.
int64_t truncateToInt(double value);

} // namespace rlx::jinja
