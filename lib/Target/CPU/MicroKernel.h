// The innermost matmul: one weight tile, which is one block of a panel's 16
// rows, times a few activation rows.
//
// A tile unpacks into vectors, each with a lane for every weight row. For Q4_K:
//
//   vectors 0-63    four quantised values, a byte each
//   vectors 64-71   a group's scale
//   vectors 72-75   two groups' minimums, 16 bits each
//   vectors 76, 77  d and -dMin, as f32
//
// A vector of weights is multiplied by one broadcast word of packed
// activations, so there is no horizontal reduction. For f32 activations, a tile
// unpacks into one vector of dequantised weights per column.
#pragma once

#include "lib/Target/CPU/PackActivations.h"
#include "lib/Target/CPU/PrefetchStreams.h"

namespace rlx::cpu {

/// Where the microkernel reads a tile's vectors.
struct TileSource {
  Val address;
  /// Whether `address` holds the unpacked vectors, or else the stored tile.
  bool isUnpacked;
  /// The streams from which to prefetch one stored tile's bytes meanwhile.
  std::optional<PrefetchStreams> prefetchStreams;
  /// The words of integers that have been decoded.
  std::map<const Vec4Fields *, Val> decodedWords;
  /// The last word of two 16-bit floats that was loaded.
  Val halves;
  /// The dequantisation scale and offset of each group that has been decoded.
  std::map<int, std::pair<Val, Val>> groupScales;
};

class MicroKernel {
public:
  MicroKernel(const Encoding &encoding, ActivationFormat format,
              const Isa &isa);

  int getUnpackedBytes() const { return vectorCount * kVectorBytes; }
  /// The number of activation rows whose accumulators fit in registers.
  int getMaxRowCount() const;

  void unpack(Val stored, Val unpacked) const;
  /// Accumulates `count` tiles into one f32 vector at `accumulators` for each
  /// of the packed `rows`.
  void multiply(Val count, llvm::function_ref<TileSource(Val)> getTile,
                const Vals &rows, Val accumulators) const;
  /// The same for one tile, and one row's packed `block`.
  void multiply(const TileSource &source, Val block, Val accumulators) const;

private:
  Val decode(TileSource &source, int vectorIndex) const;
  Val decodeValues(Val stored, int vectorIndex) const;
  Val getVector(TileSource &source, Val vectorIndex) const;

  Vals loadAccumulators(size_t rowCount, Val accumulators) const;
  void storeAccumulators(const Vals &registers, Val accumulators) const;
  void addTile(const TileSource &source, const Vals &blocks, Vals &registers,
               Val accumulators) const;
  void addFloats(TileSource source, const Vals &blocks, Vals &registers) const;
  void addQuantized(TileSource source, const Vals &blocks,
                    Val accumulators) const;
  Vals computeIntegerSums(TileSource &source, const Vals &blocks) const;
  void addGroup(TileSource &source, const Vals &blocks, Val group,
                Vals &sums) const;

  const Encoding &encoding;
  const Isa &isa;
  ActivationFormat format;
  kernel::Dot dotKind;
  /// The zero point of the unpacked values.
  int zero;
  /// The vectors of values that share a scale, or fewer.
  int vectorsPerGroup;
  /// The index of the first vector of each kind; the values come first.
  int firstScaleVector, firstZeroVector, firstMinVector, firstBlockScaleVector,
      vectorCount;
};

} // namespace rlx::cpu
