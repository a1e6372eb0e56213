"""The runtime's own declarations of NVIDIA's driver API, against cuda.h."""

import re
import subprocess
from pathlib import Path

import pytest

from paths import ROOT

HEADER = Path("/usr/local/cuda/include/cuda.h")
CONSTANTS = {
    "kSuccess": "CUDA_SUCCESS",
    "kOutOfMemory": "CUDA_ERROR_OUT_OF_MEMORY",
    "kNotReady": "CUDA_ERROR_NOT_READY",
    "kAttributeCapabilityMajor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "kAttributeCapabilityMinor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "kFunctionMaxDynamicSharedBytes": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "kJitErrorLog": "CU_JIT_ERROR_LOG_BUFFER",
    "kJitErrorLogBytes": "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES",
    "kLaunchProgrammaticSerialization": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "kCaptureThreadLocal": "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL",
    "kHostAllocDeviceMap": "CU_MEMHOSTALLOC_DEVICEMAP",
    "kStreamNonBlocking": "CU_STREAM_NON_BLOCKING",
    "kEventDisableTiming": "CU_EVENT_DISABLE_TIMING",
}
CHECKS = """
using namespace rlx::cuda;
template <class Ours, class Theirs>
constexpr bool hasSameAbi = sizeof(Ours) == sizeof(Theirs) &&
    std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
template <class... Ours, class... Theirs>
constexpr bool matches(Entry<Ours...>, CUresult (*)(Theirs...)) {
  return (hasSameAbi<Ours, Theirs> && ...);
}
#define TEXT(name) #name
#define EXPANDED(name) std::string_view(TEXT(name))
// Older drivers have only the first version of cuEventElapsedTime.
#define CHECK(name, suffix, ...) \\
  static_assert(matches(Entry<__VA_ARGS__>{}, name)); \\
  static_assert(EXPANDED(name) == #name suffix || EXPANDED(name) == "cuEventElapsedTime_v2");
RLX_CUDA_FUNCTIONS(CHECK)
#define SAME(Ours, ours, Theirs, theirs) \\
  static_assert(sizeof(Ours) == sizeof(Theirs) && offsetof(Ours, ours) == offsetof(Theirs, theirs));
SAME(LaunchAttribute, value, CUlaunchAttribute, value)
SAME(LaunchConfig, block, CUlaunchConfig, blockDimX)
SAME(LaunchConfig, sharedBytes, CUlaunchConfig, sharedMemBytes)
SAME(LaunchConfig, stream, CUlaunchConfig, hStream)
SAME(LaunchConfig, attributes, CUlaunchConfig, attrs)
SAME(LaunchConfig, attributeCount, CUlaunchConfig, numAttrs)
"""


@pytest.mark.skipif(not HEADER.exists(), reason="there is no CUDA toolkit")
def test_declarations_match_cuda_h():
    driver_header = ROOT / "runtime/CUDA/Driver.h"
    names = re.findall(r"^constexpr \w+ (\w+)", driver_header.read_text(), re.M)
    lines = [f'#include "{driver_header}"', f'#include "{HEADER}"', CHECKS]
    lines += [f"static_assert({name} == int({CONSTANTS[name]}));" for name in names]
    compiler = ["c++", "-std=c++23", "-fsyntax-only", "-xc++", "-"]
    subprocess.run(compiler, input="\n".join(lines), text=True, check=True)
