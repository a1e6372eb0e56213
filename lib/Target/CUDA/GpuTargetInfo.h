#pragma once

#include <span>
#include <string_view>

namespace rlx::cuda {

/// The GPUs that a CUDA variant is compiled for.
struct GpuTargetInfo {
  std::string_view name;
  /// The defaults are those of `sm_80`, whose kernels also serve sm_86, sm_89
  /// and sm_120, with 99 KiB per block.
  std::string_view ptxArchitecture = "sm_80";
  /// The lowest PTX version that has the kernels' instructions: 80 is 8.0.
  int ptxVersion = 74;
  int smCount;
  int maxSharedBytesPerBlock = 99 << 10;
  bool hasWgmma = false;
  /// TMA copies and prefetches, and mbarriers that count bytes.
  bool hasBulkCopy = false;
  /// Programmatic dependent launch.
  bool hasDependentLaunch = false;
  /// Whether a bake without `--target` includes it.
  bool isDefault = false;
};

/// The runtime takes the last variant that its GPU can run.
constexpr GpuTargetInfo kGpuTargets[] = {
    {.name = "sm_80", .smCount = 108, .isDefault = true},
    {.name = "sm_89", .smCount = 128},
    {.name = "sm_90a",
     .ptxArchitecture = "sm_90a",
     .ptxVersion = 80,
     .smCount = 132,
     .maxSharedBytesPerBlock = 227 << 10,
     .hasWgmma = true,
     .hasBulkCopy = true,
     .hasDependentLaunch = true,
     .isDefault = true},
    {.name = "sm_100", .smCount = 148},
    {.name = "sm_120", .smCount = 170}};

} // namespace rlx::cuda
