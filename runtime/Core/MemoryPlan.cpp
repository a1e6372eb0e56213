#include "runtime/Core/MemoryPlan.h"

#include "runtime/Format/Container.h"
#include "runtime/Format/Step.h"

#include <algorithm>
#include <set>

namespace rlx {

using fb::BufferKind;
using fb::Symbol;

constexpr std::array kTables{step::kPageTable, step::kWindowTable,
                             step::kStateVersions, step::kStateTable};
constexpr std::array kPolledOutputs{step::kSampled, step::kLogprobs};
constexpr std::array kStepSymbols{Symbol::Tokens, Symbol::Outputs,
                                  Symbol::Spans,  Symbol::Runs,
                                  Symbol::Tiles,  Symbol::DecodeRows};

MemoryPlan::MemoryPlan(const fb::PlanT &plan, const Sizes &limits,
                       size_t guardBytes)
    : plan(plan), guardBytes(guardBytes) {
  std::vector<int32_t> tables;
  for (int32_t index = 0; index < std::ssize(plan.buffers); ++index) {
    const fb::BufferT &buffer = *plan.buffers[index];
    if (buffer.kind == BufferKind::Input &&
        std::ranges::contains(kTables, buffer.name))
      tables.push_back(index);
    else if (buffer.kind == BufferKind::Input)
      appendBuffer(inputs, index, limits);
    else if (buffer.kind == BufferKind::Output)
      appendBuffer(std::ranges::contains(kPolledOutputs, buffer.name) ? shared
                                                                      : outputs,
                   index, limits);
    else if (buffer.kind == BufferKind::State)
      appendBuffer(state, index, limits);
  }
  for (int32_t index : tables)
    appendBuffer(inputs, index, limits);
  for (const auto &program : plan.programs)
    scratchBytes = std::max(
        scratchBytes,
        getScratchLayout(*program, clampToProgram(limits, *program)).bytes);
  if (plan.prepare)
    scratchBytes =
        std::max(scratchBytes, getScratchLayout(*plan.prepare, limits).bytes);
}

void MemoryPlan::appendBuffer(BufferLayout &layout, int32_t buffer,
                              const Sizes &sizes) const {
  size_t offset = alignUp(layout.bytes + guardBytes, kBufferAlignment);
  size_t bytes = evaluate(*plan.buffers[buffer]->bytes, sizes);
  layout.slots.push_back({buffer, offset, bytes});
  layout.bytes = offset + bytes + std::max(guardBytes, kReadableTail);
}

BufferLayout MemoryPlan::getScratchLayout(const fb::ProgramT &program,
                                          const Sizes &sizes) const {
  std::set<int32_t> usedBuffers;
  for (const auto &dispatch : program.dispatches)
    for (const auto &argument : dispatch->arguments)
      if (!argument->scalar &&
          plan.buffers[argument->buffer]->kind == BufferKind::Scratch)
        usedBuffers.insert(argument->buffer);
  BufferLayout layout;
  for (int32_t buffer : usedBuffers)
    appendBuffer(layout, buffer, sizes);
  return layout;
}

int64_t MemoryPlan::getDeviceBytes() const {
  return inputs.bytes + outputs.bytes + state.bytes + scratchBytes;
}

Sizes clampToProgram(Sizes sizes, const fb::ProgramT &program) {
  for (const fb::Bound &bound : program.bounds)
    if (Symbol symbol = bound.symbol();
        std::ranges::contains(kStepSymbols, symbol))
      sizes[symbol] = std::min<int64_t>(sizes[symbol], bound.most());
  for (Symbol symbol : kStepSymbols)
    sizes[symbol] = std::min(sizes[symbol], sizes[Symbol::Tokens]);
  return sizes;
}

} // namespace rlx
