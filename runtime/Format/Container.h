// The bytes of an artifact, for its writer and its reader alike:
//
//   Header | sections, with zeros between | manifest (Artifact.fbs)
//
// The manifest is last because it holds the sections' checksums.
#pragma once

#include "runtime/Format/Artifact_generated.h"
#include "runtime/Format/Panels.h"

#include <array>
#include <bit>
#include <span>

namespace rlx {

static_assert(std::endian::native == std::endian::little);

/// As in PNG, these bytes do not survive a transfer as text.
constexpr std::array<char, 8> kMagic = {'\x89', 'R',  'L',    'X',
                                        '\r',   '\n', '\x1a', '\n'};
constexpr uint64_t kFormatVersion = 1;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint64_t version = kFormatVersion;
  uint64_t manifestOffset = 0;
  uint64_t manifestSize = 0;
  uint64_t manifestChecksum = 0;
};

/// What one checksum covers, and so what one thread hashes or uploads at once.
constexpr size_t kChunkBytes = size_t{2} << 20;
constexpr size_t kSectionAlignment = 64;
/// The start and size of a section of weights: a page on Apple silicon.
constexpr size_t kSegmentAlignment = size_t{16} << 10;
/// Of a weight, and of every other buffer of a plan.
constexpr size_t kBufferAlignment = 256;
/// Kernels may load this far past a buffer.
constexpr size_t kReadableTail = 64;

constexpr std::string_view kWeightsSection = "weights";
constexpr std::string_view kTokenizerSection = "tokenizer";
constexpr std::string_view kGraphSection = "graph";
constexpr std::string_view kPlanSection = "plan";
constexpr std::string_view kPolicySection = "policy";
constexpr std::string_view kReceiptsSection = "receipts";

template <typename Int>
constexpr Int divideUp(Int value, std::type_identity_t<Int> divisor) {
  return value / divisor + (value % divisor != 0);
}

constexpr size_t alignUp(size_t value, size_t alignment) {
  return divideUp(value, alignment) * alignment;
}

uint64_t computeChecksum(std::span<const std::byte> bytes);

/// The weight's encoding must be a known one.
PanelLayout getPanelLayout(const fb::WeightT &weight);
size_t getStoredBytes(const fb::WeightT &weight);

} // namespace rlx
