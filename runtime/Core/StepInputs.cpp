#include "runtime/Core/StepInputs.h"

namespace rlx {
namespace {

using fb::BufferKind;
using fb::Symbol;

bool hasInput(const fb::PlanT &plan, std::string_view name) {
  return std::ranges::any_of(plan.buffers, [&](const auto &buffer) {
    return buffer->kind == BufferKind::Input && buffer->name == name;
  });
}

} // namespace

bool isRecurrent(const fb::PlanT &plan) {
  return hasInput(plan, step::kStateVersions) || hasStatesPerSequence(plan);
}

bool hasStatesPerSequence(const fb::PlanT &plan) {
  return hasInput(plan, step::kStateTable);
}

StepInputs::StepInputs(const Device &device, Executor &executor)
    : inputs(executor.getInputs()), limits(executor.getLimits()),
      tileTokenCount(device.getPlan().tile_tokens) {
  std::vector knownInputs{step::kSampling, step::kProcessing};
  auto bind = [&](std::string_view name, int64_t wordCount) {
    knownInputs.push_back(name);
    executor.findBuffer(BufferKind::Input, name, wordCount * sizeof(int32_t));
    return executor.getInputField(name);
  };
  const int64_t pageEntryCount =
      limits[Symbol::Sequences] * limits[Symbol::SequencePages];
  const int64_t stateEntryCount =
      limits[Symbol::Sequences] * step::kStatePeriod;
  tokens = bind(step::kTokens, limits[Symbol::Tokens]);
  positions = bind(step::kPositions, limits[Symbol::Tokens]);
  sequences = bind(step::kSequences, limits[Symbol::Tokens]);
  outputRows = bind(step::kOutputRows, limits[Symbol::Outputs]);
  spans = bind(step::kSpans, limits[Symbol::Spans] * 2);
  spanRuns = bind(step::kSpanRuns, limits[Symbol::Spans]);
  runTable = bind(step::kRuns, limits[Symbol::Runs] * 3);
  tiles = bind(step::kTiles, limits[Symbol::Tiles] * 2);
  longRope = bind(step::kLongRope, limits[Symbol::Tokens]);
  pageTable = bind(step::kPageTable, pageEntryCount);
  windowTable = bind(step::kWindowTable, pageEntryCount);
  stateVersions = bind(step::kStateVersions, stateEntryCount * 2);
  stateTable = bind(step::kStateTable, stateEntryCount * 2);
  for (const auto &buffer : device.getPlan().buffers)
    if (buffer->kind == BufferKind::Input &&
        !std::ranges::contains(knownInputs, buffer->name))
      fail({.file = device.getArtifact().path(), .hint = "use a newer rlx"},
           "its plan reads the unknown input '{}'", buffer->name);
}

void StepInputs::setPage(int32_t slot, int32_t index, int32_t page,
                         int32_t windowPage) {
  const size_t entry = slot * limits[Symbol::SequencePages] + index;
  inputs.set(pageTable, entry, page);
  inputs.set(windowTable, entry, windowPage);
}

Sizes StepInputs::writeBatch(std::span<const Run> runs) {
  int32_t rowCount = 0, outputCount = 0, spanCount = 0, decodeRowCount = 0;
  for (int32_t index = 0; const Run &run : runs) {
    assert(run.tokenCount > 1 || decodeRowCount == index);
    decodeRowCount += run.tokenCount == 1;
    inputs.setElement(runTable, index,
                      std::array{rowCount, run.tokenCount, spanCount});
    for (int32_t offset = 0; offset < run.tokenCount;
         offset += step::kSpanTokens, ++spanCount) {
      inputs.set(spanRuns, spanCount, index);
      inputs.setElement(
          spans, spanCount,
          std::array{rowCount + offset,
                     std::min(step::kSpanTokens, run.tokenCount - offset)});
    }
    for (int32_t position = run.position; position < run.getEnd();
         ++position, ++rowCount) {
      inputs.set(tokens, rowCount, run.sequence->tokens[position]);
      inputs.set(positions, rowCount, position);
      inputs.set(sequences, rowCount, run.slot);
      inputs.set(longRope, rowCount, run.sequence->usesLongRope);
      if (position >= run.getOutputPosition(0))
        inputs.set(outputRows, outputCount++, rowCount);
    }
    ++index;
  }
  // An earlier step that sampled has advanced these.
  for (const Field &field : {tokens, positions})
    inputs.markDirty(
        {field.first, std::min<size_t>(field.wordCount, rowCount)});

  Sizes sizes = limits;
  sizes[Symbol::Tokens] = rowCount;
  sizes[Symbol::Outputs] = outputCount;
  sizes[Symbol::Spans] = spanCount;
  sizes[Symbol::Runs] = std::ssize(runs);
  sizes[Symbol::DecodeRows] = decodeRowCount;
  writeTiles(runs, sizes);
  return sizes;
}

void StepInputs::writeTiles(std::span<const Run> runs, Sizes &sizes) {
  struct Tile {
    int32_t endPosition, firstRow, rowCount;
  };
  std::vector<Tile> sortedTiles;
  for (int32_t row = 0; const Run &run : runs) {
    if (tileTokenCount > 0 && run.tokenCount > 1)
      for (int32_t offset = 0, count; offset < run.tokenCount;
           offset += count) {
        count = std::min(tileTokenCount, run.tokenCount - offset);
        sortedTiles.push_back(
            {run.position + offset + count, row + offset, count});
      }
    row += run.tokenCount;
  }
  std::ranges::stable_sort(sortedTiles, std::greater(), &Tile::endPosition);
  for (size_t index = 0; const Tile &tile : sortedTiles)
    inputs.setElement(tiles, index++, std::array{tile.firstRow, tile.rowCount});
  sizes[Symbol::Tiles] = std::ssize(sortedTiles);
}

void StepInputs::writeStateTransitions(std::span<const Run> runs) {
  for (const Run &run : runs) {
    const size_t entry =
        run.slot * step::kStatePeriod + run.position % step::kStatePeriod;
    inputs.setElement(stateVersions, entry, run.state);
    const int32_t first = run.slot * step::kVersionsPerSequence;
    inputs.setElement(stateTable, entry,
                      StateTransition{run.state.source - first,
                                      run.state.destination - first});
  }
}

} // namespace rlx
