// Every instruction that the emulator knows. To add one, add a line to the
// function of its group, for example
//
//   table.add("popc.b32", [](U32 a) { return std::popcount(a); });
#pragma once

#include "test/Support/Emulator/Instructions/Lanewise.h"
#include "test/Support/Emulator/Statement.h"

#include <functional>
#include <unordered_map>

namespace rlx::emulator {

/// Emits the instructions of one statement.
using Decoder = std::function<void(Statement &)>;

class Table {
public:
  Table();

  /// Patterns are extended shell patterns: ?(a) is optional, @(a|b) is a choice
  /// and *(a|b) repeats one. The first that matches a whole opcode is used.
  void addDecoder(std::string pattern, Decoder decoder);

  /// An instruction whose result in each lane is `function` of its operands.
  template <typename Function>
  void add(const std::string &pattern, Function function) {
    addHandler(pattern, makeLanewiseHandler(function), kOperandCount<Function>);
  }

  /// An instruction whose words are its operands' slots.
  void addHandler(std::string pattern, Handler handler, size_t operands);

  /// Rejects a statement whose opcode is unknown.
  const Decoder &find(const Statement &statement);
  void decode(Statement &statement);

private:
  std::vector<std::pair<std::string, Decoder>> entries;
  std::unordered_map<std::string_view, const Decoder *> matches;
};

void addIntegerInstructions(Table &table);
void addBitInstructions(Table &table);
void addFloatInstructions(Table &table);
void addCompareInstructions(Table &table);
void addConvertInstructions(Table &table);
void addMoveInstructions(Table &table);
void addLoadStoreInstructions(Table &table);
void addControlInstructions(Table &table);
void addCollectiveInstructions(Table &table);
void addAsyncInstructions(Table &table);
void addMatrixInstructions(Table &table);
void addWarpgroupInstructions(Table &table);

} // namespace rlx::emulator
