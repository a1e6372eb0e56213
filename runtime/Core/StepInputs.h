#pragma once

#include "runtime/Core/Batch.h"
#include "runtime/Core/Executor.h"

namespace rlx {

/// Writes the inputs that Step.h defines, except those of sampling.
class StepInputs {
public:
  StepInputs(const Device &device, Executor &executor);

  void setPage(int32_t slot, int32_t index, int32_t page, int32_t windowPage);
  /// Writes the ragged batch, and returns the step's sizes.
  Sizes writeBatch(std::span<const Run> runs);
  void writeStateTransitions(std::span<const Run> runs);

private:
  using Field = InputStagingBuffer::Field;

  void writeTiles(std::span<const Run> runs, Sizes &sizes);

  InputStagingBuffer &inputs;
  const Sizes &limits;
  const int32_t tileTokenCount;
  Field tokens, positions, sequences, outputRows, spans, spanRuns, runTable,
      tiles, longRope, pageTable, windowTable, stateVersions, stateTable;
};

/// Whether the plan has recurrent layers.
bool isRecurrent(const fb::PlanT &plan);
/// Whether its recurrent memory follows Sequences instead of States.
bool hasStatesPerSequence(const fb::PlanT &plan);

} // namespace rlx
