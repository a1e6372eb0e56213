// wgmma. Each warp of the four computes its own 16 rows.
//
// Until a wait covers the instruction, its accumulators hold placeholders: NaNs
// that identify a row of the result. The copies that LLVM inserts around inline
// assembly and at the ends of loops propagate a placeholder, as ptxas would by
// removing them, and a later wgmma can accumulate onto one; any other use
// yields NaN. The wait checks that A and B have not changed meanwhile, and
// replaces the placeholders.
#include "test/Support/Emulator/Address.h"
#include "test/Support/Emulator/Instructions/Fragments.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>
#include <cstring>

namespace rlx::emulator {
namespace {

/// Signalling, so that no arithmetic results in a placeholder.
constexpr U32 kPlaceholderTag = 0x7FA0'0000;
constexpr U32 kPlaceholderIndexMask = 0x000F'FFFF;

/// The operands that follow the accumulators: four words for A, of which a
/// descriptor takes the first, B's descriptor, and whether to accumulate.
constexpr size_t kTrailingWordCount = 6;

/// The result that a register holds a placeholder for, or null.
const Row *resolvePlaceholder(std::span<const PendingWgmma> pendingWgmmas,
                              const Row &row) {
  if ((row[0] & ~kPlaceholderIndexMask) != kPlaceholderTag ||
      std::ranges::count(row, row[0]) != kLaneCount)
    return nullptr;
  for (const PendingWgmma &wgmma : pendingWgmmas)
    if (const U32 index =
            (row[0] - wgmma.firstPlaceholder) & kPlaceholderIndexMask;
        index < wgmma.result.size())
      return &wgmma.result[index];
  return nullptr;
}

/// A matrix in shared memory, as groups of 8 lines whose 16-byte chunks are
/// swizzled by their address.
class SharedMatrix {
public:
  SharedMatrix(Warp &warp, U64 descriptor)
      : warp(warp), start((descriptor & 0x3FFF) << 4),
        leadingStride((descriptor >> 16 & 0x3FFF) << 4),
        stride((descriptor >> 32 & 0x3FFF) << 4),
        lineBytes(256 >> (descriptor >> 62)) {
    if ((lineBytes != 128 && lineBytes != 64) || (descriptor >> 49 & 7) != 0)
      warp.fault(Status::IllegalInstruction, 0, "descriptor 0x", std::hex,
                 descriptor,
                 " is not of a 64- or 128-byte swizzle with base offset 0");
  }

  /// One register of an mma operand: `half` of K, for a `group` of 8 rows of A
  /// or columns of B. The lines run along K.
  Row readFragment(size_t group, size_t half) const {
    Row fragment;
    for (size_t line = 0; line < 8; ++line)
      std::memcpy(&fragment[4 * line],
                  getChunk(group * stride + line * lineBytes + half * 16), 16);
    return fragment;
  }

  /// The same for 16-bit elements whose lines run along N.
  Row readTransposedFragment(size_t group, size_t half) const {
    const size_t chunkCount = lineBytes / 16;
    std::array<std::array<std::uint16_t, 8>, 8> columns{};
    for (size_t line = 0; line < 8; ++line) {
      const std::byte *chunk =
          getChunk(group / chunkCount * leadingStride + half * stride +
                   line * lineBytes + group % chunkCount * 16);
      for (size_t column = 0; column < 8; ++column)
        std::memcpy(&columns[column][line], chunk + 2 * column, 2);
    }
    return std::bit_cast<Row>(columns);
  }

private:
  const std::byte *getChunk(U64 offset) const {
    U64 address = start + offset;
    address ^= (address >> 7 & (lineBytes / 16 - 1)) << 4;
    const std::vector<std::byte> &shared = warp.block->shared;
    return address >= kSharedBase && address + 16 <= kSharedBase + shared.size()
               ? &shared[address - kSharedBase]
               : translate(warp, 0, Space::Shared, address,
                           {AccessKind::Load, 16});
  }

  Warp &warp;
  U64 start, leadingStride, stride, lineBytes;
};

/// B as mma's fragments, two registers for every eight columns.
std::vector<Row> readB(Warp &warp, const PendingWgmma &wgmma) {
  const SharedMatrix matrix(warp, wgmma.bDescriptor);
  std::vector<Row> b(wgmma.result.size() / 2);
  for (size_t r = 0; r < b.size(); ++r)
    b[r] = wgmma.transposesB ? matrix.readTransposedFragment(r / 2, r % 2)
                             : matrix.readFragment(r / 2, r % 2);
  return b;
}

std::array<Row, 4> readA(Warp &warp, const PendingWgmma &wgmma) {
  const auto slots = warp.getWords(*wgmma.instruction).last(kTrailingWordCount);
  std::array<Row, 4> a;
  for (size_t r = 0; r < a.size(); ++r)
    a[r] = wgmma.aDescriptor
               ? SharedMatrix(warp, *wgmma.aDescriptor)
                     .readFragment(warp.index % 4 * 2 + r % 2, r / 2)
               : warp.registers[slots[r]];
  return a;
}

bool waitForWarpgroup(Warp &warp, Mask mask) {
  if (getVolume(warp.block->launch.block) < (warp.index / 4 + 1) * U64{128})
    warp.fault(Status::IllegalInstruction, getFirstLane(mask),
               "wgmma needs a whole warpgroup of 128 threads");
  return warp.waitForLanes(mask, kAllLanes);
}

template <typename Elements, bool HasSharedA, bool TransposesB>
void multiply(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!waitForWarpgroup(warp, mask))
    return;
  if (!warp.isWgmmaFenced)
    warp.fault(Status::IllegalInstruction, 0, "wgmma before any wgmma.fence");
  const auto words = warp.getWords(instruction);
  const size_t count = words.size() - kTrailingWordCount;
  PendingWgmma wgmma{.instruction = &instruction,
                     .group = warp.committedGroupCount,
                     .firstPlaceholder = warp.nextPlaceholder,
                     .result = std::vector<Row>(count),
                     .bDescriptor =
                         readLane<U64>(warp.registers + words[count + 4], 0),
                     .transposesB = TransposesB};
  if (HasSharedA)
    wgmma.aDescriptor = readLane<U64>(warp.registers + words[count], 0);
  wgmma.a = readA(warp, wgmma);
  wgmma.b = readB(warp, wgmma);
  const bool accumulates = warp.getPredicateMask(words.back());
  for (size_t r = 0; r < count; ++r) {
    Row &accumulator = warp.registers[words[r]];
    if (accumulates) {
      const Row *unfinished =
          resolvePlaceholder(warp.pendingWgmmas, accumulator);
      wgmma.result[r] = unfinished ? *unfinished : accumulator;
    }
    accumulator.fill(kPlaceholderTag |
                     (warp.nextPlaceholder++ & kPlaceholderIndexMask));
  }

  std::array<Panel<Elements>, 4> a;
  std::ranges::transform(wgmma.a, a.begin(), unpack<Elements>);
  for (size_t tile = 0; tile < count / 4; ++tile)
    multiplyTile<Elements, Elements, 2>(
        a,
        {unpack<Elements>(wgmma.b[2 * tile]),
         unpack<Elements>(wgmma.b[2 * tile + 1])},
        &wgmma.result[4 * tile]);
  warp.pendingWgmmas.push_back(std::move(wgmma));
}

template <typename Elements>
void decodeWgmma(Statement &statement) {
  const size_t count = statement.getOperands(0).size();
  const bool hasSharedA = statement.getOperands(1).size() == 1;
  // Only 16-bit operands in shared memory have a flag to transpose them.
  const size_t flagCount = Elements::kCount == 2 ? 1 + hasSharedA : 0;
  const bool transposesB = flagCount && statement.at(5 + flagCount).value != 0;
  if (statement.at(4).value != 1 || statement.at(5).value != 1 ||
      (flagCount == 2 && (statement.at(6).value != 0 || transposesB)))
    statement.reject("is known only with scales of 1, and K-major operands "
                     "unless A is in registers");
  if (count % 4 || !statement.has("m64n" + std::to_string(2 * count) + "k" +
                                  std::to_string(8 * Elements::kCount)))
    statement.reject("has the wrong number of accumulators");
  const size_t omittedCount = hasSharedA ? 3 : 0;
  std::vector<Slot> slots = statement.getSlots(count + kTrailingWordCount -
                                               omittedCount + 2 + flagCount);
  slots.insert(slots.begin() + count + 1, omittedCount, Slot{kSink});
  slots.resize(count + kTrailingWordCount);
  statement.emit(hasSharedA    ? multiply<Elements, true, false>
                 : transposesB ? multiply<Elements, false, true>
                               : multiply<Elements, false, false>,
                 slots);
  for (const Operand &accumulator : statement.getOperands(0))
    statement.kernel.wgmmaResultSlots.push_back(accumulator.slot);
}

void fence(Warp &warp, const Instruction &, Mask mask) {
  warp.isWgmmaFenced |= waitForWarpgroup(warp, mask);
}

void commit(Warp &warp, const Instruction &, Mask mask) {
  warp.committedGroupCount += waitForWarpgroup(warp, mask);
}

void checkUnchanged(Warp &warp, const PendingWgmma &wgmma) {
  const bool sameA = readA(warp, wgmma) == wgmma.a;
  if (!sameA || readB(warp, wgmma) != wgmma.b)
    warp.fault(Status::LaunchFailed, 0, "race: operand ", sameA ? 'B' : 'A',
               " of the wgmma at line ", wgmma.instruction->line,
               " changed before this wait");
}

void wait(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!waitForWarpgroup(warp, mask))
    return;
  const U32 maxPendingCount = warp.registers[warp.getWords(instruction)[0]][0];
  const auto end =
      std::ranges::find_if(warp.pendingWgmmas, [&](const PendingWgmma &wgmma) {
        return wgmma.group + maxPendingCount >= warp.committedGroupCount;
      });
  const std::span<const PendingWgmma> completed(warp.pendingWgmmas.begin(),
                                                end);
  for (const PendingWgmma &wgmma : completed)
    checkUnchanged(warp, wgmma);
  for (const Slot slot : warp.kernel->wgmmaResultSlots)
    if (const Row *result = resolvePlaceholder(completed, warp.registers[slot]))
      warp.registers[slot] = *result;
  warp.pendingWgmmas.erase(warp.pendingWgmmas.begin(), end);
}

} // namespace

void addWarpgroupInstructions(Table &table) {
  const std::string wgmma = "wgmma.mma_async.sync.aligned.m64n+([0-9])";
  table.addDecoder(wgmma + "k16.f32.f16.f16", decodeWgmma<HalfElements<Half>>);
  table.addDecoder(wgmma + "k16.f32.bf16.bf16",
                   decodeWgmma<HalfElements<BFloat16>>);
  table.addDecoder(wgmma + "k8.f32.tf32.tf32", decodeWgmma<Tf32Elements>);
  table.addHandler("wgmma.fence.sync.aligned", fence, 0);
  table.addHandler("wgmma.commit_group.sync.aligned", commit, 0);
  table.addHandler("wgmma.wait_group.sync.aligned", wait, 1);
}

} // namespace rlx::emulator
