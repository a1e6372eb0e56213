// mma.sync, ldmatrix and stmatrix.
#include "test/Support/Emulator/Address.h"
#include "test/Support/Emulator/Instructions/Fragments.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <cstring>

namespace rlx::emulator {
namespace {

/// The words are D, A, B and C. B takes `Steps` registers and A twice as many.
template <typename A, typename B, size_t Steps>
void multiply(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!warp.waitForLanes(mask, kAllLanes))
    return;
  const auto words = warp.getWords(instruction);
  const U32 *next = &words[4];
  std::array<Panel<A>, 2 * Steps> a;
  std::array<Panel<B>, Steps> b;
  std::array<Row, 4> c;
  for (auto &panel : a)
    panel = unpack<A>(warp.registers[*next++]);
  for (auto &panel : b)
    panel = unpack<B>(warp.registers[*next++]);
  for (Row &row : c)
    row = warp.registers[*next++];
  multiplyTile<A, B, Steps>(a, b, c.data());
  for (unsigned r = 0; r < c.size(); ++r)
    warp.registers[words[r]] = c[r];
}

template <typename A, typename B, size_t Steps>
void addMma(Table &table, const std::string &types) {
  table.addHandler("mma.sync.aligned.m16n8k" +
                       std::to_string(Steps * 4 * A::kCount) + ".row.col" +
                       types,
                   multiply<A, B, Steps>, 8 + 3 * Steps);
}

template <typename A, typename B>
void addIntegerMmas(Table &table) {
  const std::string types =
      ".s32" + getIntegerSuffix<A>() + getIntegerSuffix<B>() + ".s32";
  addMma<ByteElements<A>, ByteElements<B>, 1>(table, types);
  addMma<ByteElements<A>, ByteElements<B>, 2>(table, types);
}

/// An 8 x 8 matrix of halves, in row order, is one register of a warp.
Row transpose(const Row &row) {
  const auto matrix = std::bit_cast<std::array<std::array<U16, 8>, 8>>(row);
  Row result;
  for (size_t lane = 0; lane < kLaneCount; ++lane)
    result[lane] = packHalves(matrix[lane % 4 * 2][lane / 4],
                              matrix[lane % 4 * 2 + 1][lane / 4]);
  return result;
}

/// Lanes 8i to 8i + 7 point to the rows of matrix i.
template <AccessKind Direction, bool Transposes>
void moveMatrices(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!warp.waitForLanes(mask, kAllLanes))
    return;
  const auto words = warp.getWords(instruction);
  const auto slots = words.subspan(kAddressWordCount);
  const Pointers rows = resolve(warp, kAllLanes >> (32 - 8 * slots.size()),
                                words, {Direction, 16});
  for (size_t i = 0; i < slots.size(); ++i) {
    Row &fragment = warp.registers[slots[i]];
    Row matrix;
    if constexpr (Direction == AccessKind::Load) {
      for (size_t row = 0; row < 8; ++row)
        std::memcpy(&matrix[4 * row], rows[8 * i + row], 16);
      fragment = Transposes ? transpose(matrix) : matrix;
    } else {
      matrix = Transposes ? transpose(fragment) : fragment;
      for (size_t row = 0; row < 8; ++row)
        std::memcpy(rows[8 * i + row], &matrix[4 * row], 16);
    }
  }
}

template <AccessKind Direction>
void decodeMatrices(Statement &statement) {
  const unsigned address = Direction == AccessKind::Load;
  statement.getSlots(1 + (statement.has("x4") ? 4 : 1 + statement.has("x2")));
  std::vector<U32> words;
  appendAddress(words, statement.at(address), getSpace(statement));
  for (const Operand &fragment : statement.getOperands(1 - address))
    words.push_back(fragment.slot);
  statement.emit(statement.has("trans") ? moveMatrices<Direction, true>
                                        : moveMatrices<Direction, false>,
                 words);
}

} // namespace

void addMatrixInstructions(Table &table) {
  using F16 = HalfElements<Half>;
  using BF16 = HalfElements<BFloat16>;
  addMma<F16, F16, 2>(table, ".f32.f16.f16.f32");
  addMma<BF16, BF16, 2>(table, ".f32.bf16.bf16.f32");
  addMma<Tf32Elements, Tf32Elements, 2>(table, ".f32.tf32.tf32.f32");
  addIntegerMmas<S8, S8>(table);
  addIntegerMmas<S8, U8>(table);
  addIntegerMmas<U8, S8>(table);
  addIntegerMmas<U8, U8>(table);
  const std::string form =
      "matrix.sync.aligned+(.m8n8|.x[124]|.trans)?(.shared?(::cta)).b16";
  table.addDecoder("ld" + form, decodeMatrices<AccessKind::Load>);
  table.addDecoder("st" + form, decodeMatrices<AccessKind::Store>);
}

} // namespace rlx::emulator
