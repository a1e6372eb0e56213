// The offsets of a plan's buffers within a context's allocations.
#pragma once

#include "runtime/Format/PlanRules.h"

#include <vector>

namespace rlx {

/// Consecutive buffers.
struct BufferLayout {
  struct Slot {
    int32_t buffer;
    size_t offset;
    size_t bytes;
  };
  std::vector<Slot> slots;
  size_t bytes = 0;
};

/// Lays out the buffers of a context, with `guardBytes` bytes around each.
class MemoryPlan {
public:
  /// `limits` has the context's fixed sizes and the maximum sizes of a step.
  MemoryPlan(const fb::PlanT &plan, const Sizes &limits, size_t guardBytes);

  /// A step's Scratch buffers, at their exact sizes.
  BufferLayout getScratchLayout(const fb::ProgramT &program,
                                const Sizes &sizes) const;
  int64_t getDeviceBytes() const;

  /// The tables are last, so that an upload of their changes spans no input
  /// that a step in flight advances.
  BufferLayout inputs;
  BufferLayout outputs;
  /// The outputs that the host polls.
  BufferLayout shared;
  BufferLayout state;
  /// The maximum over all steps.
  size_t scratchBytes = 0;

private:
  void appendBuffer(BufferLayout &layout, int32_t buffer,
                    const Sizes &sizes) const;

  const fb::PlanT &plan;
  size_t guardBytes;
};

/// `sizes`, with those of a step clamped to the bounds of `program`.
Sizes clampToProgram(Sizes sizes, const fb::ProgramT &program);

} // namespace rlx
