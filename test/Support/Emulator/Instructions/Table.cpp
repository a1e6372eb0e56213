#include "test/Support/Emulator/Instructions/Table.h"

#include <fnmatch.h>

namespace rlx::emulator {

Table::Table() {
  for (const auto addGroup :
       {addIntegerInstructions, addBitInstructions, addFloatInstructions,
        addCompareInstructions, addConvertInstructions, addMoveInstructions,
        addLoadStoreInstructions, addControlInstructions,
        addCollectiveInstructions, addAsyncInstructions, addMatrixInstructions,
        addWarpgroupInstructions})
    addGroup(*this);
}

void Table::addDecoder(std::string pattern, Decoder decoder) {
  entries.emplace_back(std::move(pattern), std::move(decoder));
}

void Table::addHandler(std::string pattern, Handler handler, size_t operands) {
  addDecoder(std::move(pattern), [=](Statement &statement) {
    statement.emit(handler, statement.getSlots(operands));
  });
}

const Decoder &Table::find(const Statement &statement) {
  if (auto known = matches.find(statement.opcode); known != matches.end())
    return *known->second;
  const std::string opcode(statement.opcode);
  for (const auto &[pattern, decoder] : entries)
    if (fnmatch(pattern.c_str(), opcode.c_str(), FNM_EXTMATCH) == 0)
      return *(matches[statement.opcode] = &decoder);
  statement.reject("is an unknown instruction; add it to a table in "
                   "test/Support/Emulator/Instructions");
}

void Table::decode(Statement &statement) {
  for (Operand &operand : statement.operands) {
    if (!operand.negated)
      continue;
    const Slot inverse = statement.kernel.addRows(1);
    statement.emit(makeLanewiseHandler([](bool a) { return !a; }),
                   {inverse, operand.slot});
    operand.slot = inverse;
  }
  find(statement)(statement);
}

} // namespace rlx::emulator
