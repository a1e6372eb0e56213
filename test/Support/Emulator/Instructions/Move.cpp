// mov, with its packing and unpacking, and cvta.
#include "test/Support/Emulator/Address.h"
#include "test/Support/Emulator/Instructions/Table.h"

namespace rlx::emulator {
namespace {

void emitCopy(Statement &statement, Slot result, Slot source) {
  statement.emit(makeLanewiseHandler([](U32 a) { return a; }),
                 {result, source});
  statement.kernel.wgmmaResultSlots.push_back(result);
}

void decodeMove(Statement &statement) {
  const auto results = statement.getOperands(0);
  const auto sources = statement.getOperands(1);
  const unsigned bits = statement.getTypes()[0].bits;
  const size_t parts = std::max(results.size(), sources.size());
  if (parts == 1) {
    for (unsigned row = 0; row * 32 < bits; ++row)
      emitCopy(statement, results[0].slot + row, sources[0].slot + row);
    return;
  }
  const unsigned width = bits / parts;
  for (unsigned part = 0; part < parts; ++part) {
    const unsigned row = part * width / 32;
    const Slot shift = statement.kernel.getConstantSlot(part * width % 32);
    const bool isPacking = results.size() == 1;
    const Slot result = isPacking ? results[0].slot + row : results[part].slot;
    const Slot source = isPacking ? sources[part].slot : sources[0].slot + row;
    if (part * width % 32 == 0)
      emitCopy(statement, result, source);
    else if (isPacking)
      statement.emit(makeLanewiseHandler([](U32 low, U32 high, U32 bitOffset) {
                       return (low & ((1U << bitOffset) - 1)) |
                              high << bitOffset;
                     }),
                     {result, result, source, shift});
    else
      statement.emit(makeLanewiseHandler(
                         [](U32 a, U32 bitOffset) { return a >> bitOffset; }),
                     {result, source, shift});
  }
}

void decodeAddressConversion(Statement &statement) {
  const U64 window = getWindowBase(getSpace(statement));
  std::vector<Slot> slots = statement.getSlots(2);
  slots.push_back(
      statement.kernel.getConstantSlot(statement.has("to") ? -window : window));
  statement.emit(makeLanewiseHandler([](U64 a, U64 b) { return a + b; }),
                 slots);
}

} // namespace

void addMoveInstructions(Table &table) {
  table.addDecoder("mov.@(pred|[bsuf]16|[bsuf]32|[bsuf]64)", decodeMove);
  table.addDecoder("cvta?(.to).@(global|shared?(::cta|::cluster)|local).u64",
                   decodeAddressConversion);
}

} // namespace rlx::emulator
