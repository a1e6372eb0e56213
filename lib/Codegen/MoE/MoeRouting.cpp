// Take 8 of 128 experts. A top-k block has one token and a thread for each
// expert, which counts the scores above its own: that is its rank, with no
// sort. To sort the tokens, a warp for each expert counts its assignments, and
// in a second kernel writes them, in order, after the tiles of the lower
// experts.
#include "lib/Codegen/MoE/MoeRouting.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/Elemental/Elemental.h"
#include "lib/Codegen/Matmul/RowTile.h"

using namespace mlir;

namespace rlx::codegen {
namespace {

constexpr int kKeysPerIteration = 16, kMaxWarpCount = 8;

/// An integer that orders like the score and is unique, so that the ranks are a
/// permutation even if a score is NaN.
Val getSortKey(Val score, Val expert, int expertCount) {
  const int mask = llvm::PowerOf2Ceil(expertCount) - 1;
  Val bits = bitcast(score, i32());
  return ((bits ^ (shiftSigned(bits, 31) >> 1)) | mask) - expert;
}

Val computeRank(Val key, Val keys, int count, int width) {
  Val rank = constant(i32(width), 0);
  emitFor(0, count, kKeysPerIteration, {rank}, [&](Val first) {
    for (int offset = 0; offset < kKeysPerIteration; offset += width)
      rank = select(load(i32(width), keys + 4 * first + 4 * offset) > key,
                    rank + 1, rank);
  });
  return reduce(rank, add);
}

/// The number of `token`'s assignment to `expert`, or -1.
Val findAssignment(Kernel &kernel, const Assignments &assignments, Val token,
                   Val expert) {
  Val tokenCount = kernel.getRowCount(assignments.tensor), found = -1;
  for (int k = 0; k < assignments.topK; ++k) {
    Val assignment = min(token, tokenCount - 1) * assignments.topK + k;
    Val assignedExpert = load(i32(), kernel.getOperand(assignments.tensor) +
                                         assignment * kAssignmentBytes);
    found = select(equal(assignedExpert, expert), assignment, found);
  }
  return select(token < tokenCount, found, -1);
}

} // namespace

void emitMoeTopK(FusionKernelBuilder &kernels,
                 const BlockCollectives &collectives) {
  auto op = kernels.getFirstOp<graph::MoeTopKOp>();
  const Assignments assignments(op);
  const int paddedCount = roundUp(assignments.expertCount, kKeysPerIteration);
  const int threadCount =
      collectives.getLaneCount() == 1
          ? 1
          : collectives.getLaneCount() *
                std::min<int>(ceilDiv(paddedCount, collectives.getLaneCount()),
                              kMaxWarpCount);
  kernels.addKernel("choose", threadCount, [&](Kernel &kernel) {
    kernel.setGrid(getRowExtent(op));
    Val keys = kernel.allocateShared(4 * paddedCount),
        scores = kernel.allocateShared(4 * paddedCount);
    Val ranked = kernel.allocateShared(kAssignmentBytes * assignments.topK);
    Val threadId = collectives.emitPrologue(kernel),
        token = kernel.getBlockId(0);
    emitFor(threadId, paddedCount, threadCount, {}, [&](Val expert) {
      Val score = Elemental(kernel).compute(
          op.getScores(), {token, min(expert, assignments.expertCount - 1)});
      store(score, scores + 4 * expert);
      store(select(expert < assignments.expertCount,
                   getSortKey(score, expert, assignments.expertCount),
                   std::numeric_limits<int32_t>::min()),
            keys + 4 * expert);
    });
    collectives.emitBarrier();
    emitFor(threadId, assignments.expertCount, threadCount, {},
            [&](Val expert) {
              Val rank = computeRank(load(i32(), keys + 4 * expert), keys,
                                     paddedCount, collectives.getLoadWidth());
              emitIf(rank < assignments.topK, [&] {
                store(expert, ranked + rank * kAssignmentBytes);
                store(load(f32(), scores + 4 * expert),
                      ranked + rank * kAssignmentBytes + 4);
              });
            });
    collectives.emitBarrier();
    emitFor(threadId, assignments.topK, threadCount, {}, [&](Val k) {
      Val maxScore = load(f32(), ranked + 4), total = 0.0;
      auto getProbability = [&](Val address) {
        return exp(load(f32(), address) - maxScore);
      };
      if (!op.getRenormalize())
        emitFor(0, assignments.expertCount, 1, {total}, [&](Val expert) {
          total += getProbability(scores + 4 * expert);
        });
      else
        for (int offset = 0; offset < assignments.topK; ++offset)
          total += getProbability(ranked + (offset * kAssignmentBytes + 4));
      Val expert = load(i32(), ranked + k * kAssignmentBytes);
      Val weight = getProbability(ranked + k * kAssignmentBytes + 4) / total;
      if (op.getExpertScales())
        weight *= Elemental(kernel).compute(op.getExpertScales(), {0, expert});
      store(concat({expert, bitcast(weight, i32())}),
            kernel.getResult(op) +
                (token * assignments.topK + k) * kAssignmentBytes);
    });
  });
}

void emitMoeSortTokens(FusionKernelBuilder &kernels,
                       const BlockCollectives &collectives) {
  auto op = kernels.getFirstOp<graph::MoeSortTokensOp>();
  const Assignments unsorted(op.getAssignments()), sorted(op);
  const int laneCount = collectives.getLaneCount(),
            groupSize = sorted.groupSize;
  auto getCountBuffer = [&](Kernel &kernel) {
    return kernel.getScratch("counts", 4 * unsorted.expertCount);
  };
  kernels.addKernel("count_choices", laneCount, [&](Kernel &kernel) {
    kernel.setGrid(unsorted.expertCount);
    Val threadId = collectives.emitPrologue(kernel),
        expert = kernel.getBlockId(0), count = 0;
    emitFor(threadId, kernel.getRowCount(unsorted.tensor), laneCount, {count},
            [&](Val token) {
              count += select(
                  findAssignment(kernel, unsorted, token, expert) >= 0, 1, 0);
            });
    count = collectives.reduceSum(count);
    emitIf(equal(threadId, 0),
           [&] { store(count, getCountBuffer(kernel) + 4 * expert); });
  });
  kernels.addKernel("group_choices", laneCount, [&](Kernel &kernel) {
    kernel.setGrid(unsorted.expertCount);
    Val threadId = collectives.emitPrologue(kernel),
        expert = kernel.getBlockId(0), first = 0;
    auto loadCount = [&](Val other) {
      return load(i32(), getCountBuffer(kernel) + 4 * other);
    };
    auto getTileCountFor = [&](Val count) {
      return (count + (groupSize - 1)) / groupSize;
    };
    emitFor(threadId, expert, laneCount, {first},
            [&](Val lower) { first += getTileCountFor(loadCount(lower)); });
    first = collectives.reduceSum(first);
    auto getRecordAddress = [&](Val tile) {
      return sorted.getRecordAddress(kernel.getResult(op), first + tile);
    };

    // The last expert also marks the unused tiles.
    Val count = loadCount(expert);
    emitFor(threadId,
            select(equal(expert, unsorted.expertCount - 1),
                   kernel.getSize(sorted.getTileCount()) - first,
                   getTileCountFor(count)),
            laneCount, {}, [&](Val tile) {
              store(expert, getRecordAddress(tile));
              store(min(max(count - tile * groupSize, 0), groupSize),
                    getRecordAddress(tile) + 4);
            });
    Val writtenCount = 0;
    emitFor(0, kernel.getRowCount(unsorted.tensor), laneCount, {writtenCount},
            [&](Val token) {
              Val assignment =
                  findAssignment(kernel, unsorted, token + threadId, expert);
              BlockCollectives::LaneCounts counts =
                  collectives.countLanes(assignment >= 0);
              Val slot = writtenCount + counts.lower;
              emitIf(assignment >= 0, [&] {
                store(assignment, getRecordAddress(slot / groupSize) +
                                      Assignments::kRecordHeaderBytes +
                                      4 * (slot % groupSize));
              });
              writtenCount += counts.total;
            });
  });
}

} // namespace rlx::codegen
