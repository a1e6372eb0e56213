// Exchanges between the lanes of a warp. The member mask is the last operand.
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>

namespace rlx::emulator {
namespace {

const Row &getMemberMasks(const Warp &warp, const Instruction &instruction) {
  return warp.registers[warp.getWords(instruction).back()];
}

/// Whether every member within `eligibleLanes` has arrived.
bool waitForMembers(Warp &warp, const Instruction &instruction, Mask mask,
                    Mask eligibleLanes = kAllLanes) {
  const Row &members = getMemberMasks(warp, instruction);
  Mask needed = 0;
  Mask included = 0;
  for (unsigned lane = 0; lane < kLaneCount; ++lane) {
    needed |= hasLane(mask, lane) ? members[lane] : 0;
    included |= members[lane] & Mask{1} << lane;
  }
  if (mask & ~included)
    warp.fault(Status::IllegalInstruction, getFirstLane(mask & ~included),
               "the lane is not in its own member mask");
  return warp.waitForLanes(mask, needed & eligibleLanes);
}

enum class Shuffle : U8 { Up, Down, Butterfly, Index };

/// The words are d, p, a, b, c and the members.
template <Shuffle Mode>
void shuffle(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!waitForMembers(warp, instruction, mask))
    return;
  const auto words = warp.getWords(instruction);
  const Row *rows = warp.registers;
  Row values;
  Row inRange;
  for (int lane = 0; lane < int{kLaneCount}; ++lane) {
    const int b = static_cast<int>(rows[words[3]][lane] & 31);
    const int c = static_cast<int>(rows[words[4]][lane] & 0x1F1F);
    const int segment = c >> 8;
    const int bound = (lane & segment) | (c & 31 & ~segment);
    int source = (lane & segment) | (b & ~segment);
    if (Mode == Shuffle::Butterfly)
      source = lane ^ b;
    else if (Mode != Shuffle::Index)
      source = Mode == Shuffle::Up ? lane - b : lane + b;
    inRange[lane] = Mode == Shuffle::Up ? source >= bound : source <= bound;
    source = inRange[lane] ? source : lane;
    // What a lane that takes no part holds is undefined: here, a NaN.
    values[lane] = hasLane(mask, source) ? rows[words[2]][source] : ~U32{0};
  }
  warp.write(words[0], values, mask);
  warp.write(words[1], inRange, mask);
}

template <Shuffle Mode>
void decodeShuffle(Statement &statement) {
  std::vector<Slot> slots =
      statement.getSlots(statement.getOperands(0).size() + 4);
  if (slots.size() == 5)
    slots.insert(slots.begin() + 1, kSink);
  statement.emit(shuffle<Mode>, slots);
}

/// Each lane gets `Reduce` of the operand's row and its members.
template <typename Reduce>
void reduceAcrossLanes(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!waitForMembers(warp, instruction, mask))
    return;
  const auto words = warp.getWords(instruction);
  const Row &members = getMemberMasks(warp, instruction);
  Row result{};
  Mask known = 0;
  U32 reduced = 0;
  forEachLane(mask, [&](unsigned lane) {
    if (std::exchange(known, members[lane]) != members[lane])
      reduced = Reduce{}(warp, words[1], members[lane]);
    result[lane] = reduced;
  });
  warp.write(words[0], result, mask);
}

template <typename Decide>
void addVote(Table &table, const std::string &name, Decide) {
  using Reduce = decltype([](const Warp &warp, Slot slot, Mask members) {
    return Decide{}(warp.getPredicateMask(slot) & members, members);
  });
  table.addHandler("vote.sync." + name, reduceAcrossLanes<Reduce>, 3);
}

template <typename T, typename Combine>
void addReduction(Table &table, const std::string &name, Combine) {
  using Reduce = decltype([](const Warp &warp, Slot slot, Mask members) {
    const Row *row = warp.registers + slot;
    T total = readLane<T>(row, getFirstLane(members));
    forEachLane(members & (members - 1), [&](unsigned lane) {
      total = Combine{}(total, readLane<T>(row, lane));
    });
    return total;
  });
  table.addHandler("redux.sync." + name, reduceAcrossLanes<Reduce>, 3);
}

void synchronise(Warp &warp, const Instruction &instruction, Mask mask) {
  if (waitForMembers(warp, instruction, mask, warp.liveLanes) &&
      warp.pastDependencyWait & mask)
    warp.pastDependencyWait |= mask;
}

/// The words are the leader's lane, whether this is it, and the members.
void elect(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!waitForMembers(warp, instruction, mask))
    return;
  const auto words = warp.getWords(instruction);
  forEachLane(mask, [&](unsigned lane) {
    const unsigned leader =
        getFirstLane(getMemberMasks(warp, instruction)[lane]);
    warp.registers[words[0]][lane] = leader;
    warp.registers[words[1]][lane] = lane == leader;
  });
}

void writeActiveMask(Warp &warp, const Instruction &instruction, Mask mask) {
  Row row;
  row.fill(mask);
  warp.write(warp.getWords(instruction)[0], row, mask);
}

} // namespace

void addCollectiveInstructions(Table &table) {
  table.addDecoder("shfl.sync.up.b32", decodeShuffle<Shuffle::Up>);
  table.addDecoder("shfl.sync.down.b32", decodeShuffle<Shuffle::Down>);
  table.addDecoder("shfl.sync.bfly.b32", decodeShuffle<Shuffle::Butterfly>);
  table.addDecoder("shfl.sync.idx.b32", decodeShuffle<Shuffle::Index>);

  addVote(table, "ballot.b32", [](Mask trueLanes, Mask) { return trueLanes; });
  addVote(table, "any.pred",
          [](Mask trueLanes, Mask) { return trueLanes != 0; });
  addVote(table, "all.pred",
          [](Mask trueLanes, Mask all) { return trueLanes == all; });
  addVote(table, "uni.pred", [](Mask trueLanes, Mask all) {
    return trueLanes == 0 || trueLanes == all;
  });

  const auto computeMin = [](auto a, auto b) { return std::min(a, b); };
  const auto computeMax = [](auto a, auto b) { return std::max(a, b); };
  addReduction<U32>(table, "add.[su]32", std::plus{});
  addReduction<U32>(table, "and.b32", std::bit_and{});
  addReduction<U32>(table, "or.b32", std::bit_or{});
  addReduction<U32>(table, "xor.b32", std::bit_xor{});
  addReduction<U32>(table, "min.u32", computeMin);
  addReduction<S32>(table, "min.s32", computeMin);
  addReduction<U32>(table, "max.u32", computeMax);
  addReduction<S32>(table, "max.s32", computeMax);

  table.addHandler("bar.warp.sync", synchronise, 1);
  table.addHandler("elect.sync", elect, 3);
  table.addHandler("activemask.b32", writeActiveMask, 1);
}

} // namespace rlx::emulator
