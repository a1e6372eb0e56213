// Loads, stores, atomics and prefetches. An instruction's words are its address
// and then its registers.
#include "test/Support/Emulator/Address.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>
#include <cstring>

namespace rlx::emulator {
namespace {

/// Moves one `T` for each row. A 64-bit value is two rows of U32.
template <typename T>
void load(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto words = warp.getWords(instruction);
  const auto rows = words.subspan(kAddressWordCount);
  const Pointers pointers = resolve(
      warp, mask, words, {AccessKind::Load, U32(rows.size() * sizeof(T))});
  for (size_t i = 0; i < rows.size(); ++i) {
    Row row;
    for (unsigned lane = 0; lane < kLaneCount; ++lane) {
      T value;
      std::memcpy(&value, pointers[lane] + i * sizeof(T), sizeof(T));
      writeLane(&row, lane, value);
    }
    warp.write(rows[i], row, mask);
  }
}

template <typename T>
void store(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto words = warp.getWords(instruction);
  const auto rows = words.subspan(kAddressWordCount);
  const Pointers pointers = resolve(
      warp, mask, words, {AccessKind::Store, U32(rows.size() * sizeof(T))});
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row *row = warp.registers + rows[i];
    forEachLane(mask, [&](unsigned lane) {
      const T value = readLane<T>(row, lane);
      std::memcpy(pointers[lane] + i * sizeof(T), &value, sizeof(T));
    });
  }
}

std::vector<U32> getAddressWords(const Statement &statement,
                                 unsigned position) {
  std::vector<U32> words;
  appendAddress(words, statement.at(position), getSpace(statement));
  return words;
}

std::vector<U32> getTransferWords(const Statement &statement,
                                  unsigned address) {
  std::vector<U32> words = getAddressWords(statement, address);
  for (const Operand &value : statement.getOperands(1 - address)) {
    words.push_back(value.slot);
    if (statement.getTypes()[0].bits == 64)
      words.push_back(value.slot + 1);
  }
  return words;
}

/// Follows each instruction that can poll, so that the writer can run.
void yield(Warp &warp, const Instruction &, Mask mask) { warp.yield(mask); }

void decodeLoad(Statement &statement) {
  const Type type = statement.getTypes()[0];
  Handler handler = load<U32>;
  if (type.bits == 8)
    handler = type.kind == 's' ? load<S8> : load<U8>;
  if (type.bits == 16)
    handler = type.kind == 's' ? load<S16> : load<U16>;
  statement.emit(handler, getTransferWords(statement, 1));
  for (const Operand &result : statement.getOperands(0))
    statement.extend(result, type);
  if (statement.has("volatile") || statement.has("relaxed") ||
      statement.has("acquire"))
    statement.emit(yield);
}

void decodeStore(Statement &statement) {
  const unsigned bits = statement.getTypes()[0].bits;
  statement.emit(bits == 8 ? store<U8> : (bits == 16 ? store<U16> : store<U32>),
                 getTransferWords(statement, 0));
}

/// The registers are the result and two arguments.
template <typename T, typename Update>
void atomic(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto words = warp.getWords(instruction);
  const auto slots = words.subspan(kAddressWordCount);
  const Pointers pointers =
      resolve(warp, mask, words, {AccessKind::Store, sizeof(T)});
  forEachLane(mask, [&](unsigned lane) {
    T old;
    std::memcpy(&old, pointers[lane], sizeof(T));
    const T updated =
        Update{}(old, readLane<T>(warp.registers + slots[1], lane),
                 readLane<T>(warp.registers + slots[2], lane));
    std::memcpy(pointers[lane], &updated, sizeof(T));
    writeLane(warp.registers + slots[0], lane, old);
  });
}

// Instructions run one at a time, so orderings and cache hints change nothing.
constexpr const char *kQualifiers =
    "*(.weak|.volatile|.relaxed|.acquire|.release|.acq_rel|.cta|.cluster|.gpu|"
    ".sys|.global|.shared|.shared::cta|.shared::cluster|.local|.param|.nc|.ca|"
    ".cg|.cs|.lu|.cv|.wb|.wt|.L[12]::+([a-zB0-9_]))";

template <typename T, typename Update>
void addAtomic(Table &table, const std::string &name, Update) {
  table.addDecoder(
      std::string("@(atom|red)") + kQualifiers + name,
      [](Statement &statement) {
        const unsigned returns = statement.opcode.starts_with("atom");
        std::vector<U32> words = getAddressWords(statement, returns);
        words.insert(words.end(),
                     {returns ? statement.at(0).slot : Slot{kSink},
                      statement.at(returns + 1).slot,
                      statement.at(returns + 1 + statement.has("cas")).slot});
        statement.emit(atomic<T, Update>, words);
        if (returns)
          statement.emit(yield);
      });
}

template <typename T>
void addAtomics(Table &table) {
  using S = std::make_signed_t<T>;
  const std::string bits = getBitSuffix<T>();
  const std::string type = getIntegerSuffix<T>();
  const std::string signedType = getIntegerSuffix<S>();
  addAtomic<T>(table, ".add.[su]" + type.substr(2),
               [](T old, T a, T) { return old + a; });
  addAtomic<T>(table, ".and" + bits, [](T old, T a, T) { return old & a; });
  addAtomic<T>(table, ".or" + bits, [](T old, T a, T) { return old | a; });
  addAtomic<T>(table, ".xor" + bits, [](T old, T a, T) { return old ^ a; });
  addAtomic<T>(table, ".exch" + bits, [](T, T a, T) { return a; });
  addAtomic<T>(table, ".cas" + bits,
               [](T old, T a, T b) { return old == a ? b : old; });
  addAtomic<T>(table, ".inc" + type,
               [](T old, T a, T) { return old >= a ? 0 : old + 1; });
  addAtomic<T>(table, ".dec" + type,
               [](T old, T a, T) { return old == 0 || old > a ? a : old - 1; });
  const auto computeMin = [](auto old, auto a, auto) {
    return std::min(old, a);
  };
  const auto computeMax = [](auto old, auto a, auto) {
    return std::max(old, a);
  };
  addAtomic<T>(table, ".min" + type, computeMin);
  addAtomic<T>(table, ".max" + type, computeMax);
  addAtomic<S>(table, ".min" + signedType, computeMin);
  addAtomic<S>(table, ".max" + signedType, computeMax);
}

void prefetch(Warp &warp, const Instruction &instruction, Mask mask) {
  resolve(warp, mask, warp.getWords(instruction), {AccessKind::Prefetch, 1});
}

} // namespace

void addLoadStoreInstructions(Table &table) {
  const std::string rest =
      std::string(kQualifiers) + "?(.v[24]).[bsuf]@(8|16|32|64)";
  table.addDecoder("@(ld|ldu)" + rest, decodeLoad);
  table.addDecoder("st" + rest, decodeStore);
  addAtomics<U32>(table);
  addAtomics<U64>(table);
  table.addDecoder("prefetch?(.global|.local).L[12]?(::evict_*)",
                   [](Statement &statement) {
                     statement.emit(prefetch, getAddressWords(statement, 0));
                   });
  table.addDecoder("@(createpolicy|fence|membar).*", [](Statement &) {});
  table.addHandler("nanosleep.u32", yield, 1);
}

} // namespace rlx::emulator
