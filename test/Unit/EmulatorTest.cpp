// The GPU kernels are tested on the emulator, so it must follow the PTX manual
// and detect each error that it documents.
#include <catch2/catch.hpp>

#ifdef RLX_HAS_EMULATOR
#include "test/Support/Emulator/Driver.h"

#include <bit>
#include <random>
#include <vector>

using namespace rlx::emulator;

namespace {

using Words = std::vector<uint32_t>;

/// A context with one buffer, which kernels find at %base. A thread's number
/// is in %t and the address of its own word in %own.
class Device {
public:
  explicit Device(const Words &contents) : bytes(contents.size() * 4) {
    Handle context = nullptr;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent_v2(context);
    cuMemAlloc_v2(&buffer, bytes);
    cuMemcpyHtoDAsync_v2(buffer, contents.data(), bytes, nullptr);
  }
  ~Device() {
    cuCtxPopCurrent_v2(nullptr);
    cuDevicePrimaryCtxRelease_v2(0);
  }

  Status run(const std::string &body, uint32_t threadCount = 32,
             bool isDependent = false) {
    const std::string ptx = R"(.version 8.0
      .target sm_90a
      .address_size 64
      .extern .shared .align 1024 .b8 tile[];
      .visible .entry test(.param .u64 .ptr .align 1 buffer) {
        .reg .pred %p<2>; .reg .b32 %t, %r<16>; .reg .b64 %base, %own, %rd<2>;
        ld.param.b64 %base, [buffer];
        mov.u32 %t, %tid.x;
        mad.wide.u32 %own, %t, 4, %base;
      )" + body + "}";
    Handle module = nullptr;
    Handle function = nullptr;
    if (Status status =
            cuModuleLoadDataEx(&module, ptx.c_str(), 0, nullptr, nullptr);
        status != Status::Success)
      return status;
    cuModuleGetFunction(&function, module, "test");
    const rlx::cuda::LaunchAttribute overlap{
        rlx::cuda::kLaunchProgrammaticSerialization, {isDependent}};
    const LaunchConfig config{
        {1, 1, 1}, {threadCount, 1, 1}, 1024, nullptr, &overlap, 1};
    void *argument = &buffer;
    return cuLaunchKernelEx(&config, function, &argument, nullptr);
  }

  Words read() const {
    Words contents(bytes / 4);
    cuMemcpyDtoHAsync_v2(contents.data(), buffer, bytes, nullptr);
    return contents;
  }

private:
  size_t bytes;
  DevicePointer buffer = 0;
};

Words makeRandomWords(size_t count) {
  std::mt19937 random(1);
  Words words(count);
  std::ranges::generate(words, random);
  return words;
}

Words runKernel(const std::string &body, const Words &input,
                uint32_t threadCount = 32) {
  Device device(input);
  REQUIRE(device.run(body, threadCount) == Status::Success);
  return device.read();
}

Status getKernelStatus(const std::string &body, uint32_t threadCount = 32) {
  return Device(Words(64)).run(body, threadCount);
}

/// Stores %r0 to %r3 as a warp's 16 x 8 accumulators, in row order.
const std::string kStoreAccumulators = R"(
  shr.u32 %r8, %t, 5;
  mad.lo.u32 %r8, %r8, 32, %t;
  mad.wide.u32 %rd0, %r8, 8, %base;
  st.global.v2.b32 [%rd0], {%r0, %r1};
  st.global.v2.b32 [%rd0+256], {%r2, %r3};)";

} // namespace

TEST_CASE("divergent lanes reconverge at a shuffle") {
  const Words output = runKernel(R"(
      mov.b32 %r0, 0; mov.b32 %r1, 0;
    LOOP:
      add.s32 %r0, %r0, %r1; add.s32 %r1, %r1, 1;
      setp.le.u32 %p0, %r1, %t;
      @%p0 bra LOOP;
      shfl.sync.bfly.b32 %r2, %r0, 5, 31, -1;
      st.global.b32 [%own], %r2;)",
                                 Words(32));
  for (uint32_t lane = 0; lane < 32; ++lane)
    CHECK(output[lane] == (lane ^ 5) * ((lane ^ 5) + 1) / 2);
}

TEST_CASE("ldmatrix and mma multiply matrices stored in row order") {
  // 16 rows of A and then 8 columns of B, of 32 bytes each.
  const Words input = makeRandomWords(256);
  const Words output = runKernel(R"(
      mov.u32 %r9, tile;
      mad.lo.u32 %r8, %t, 16, %r9;
      mad.wide.u32 %rd0, %t, 16, %base;
      cp.async.cg.shared.global [%r8], [%rd0], 16;
      cp.async.cg.shared.global [%r8+512], [%rd0+512], 16;
      cp.async.wait_all;
      bar.sync 0;
      and.b32 %r8, %t, 15; shr.u32 %r10, %t, 4;
      mad.lo.u32 %r8, %r8, 32, %r9; mad.lo.u32 %r8, %r10, 16, %r8;
      ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r8];
      and.b32 %r8, %t, 7; shr.u32 %r10, %t, 3;
      mad.lo.u32 %r8, %r8, 32, %r9; mad.lo.u32 %r8, %r10, 16, %r8;
      ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r11, %r12}, [%r8+512];
      mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%r0, %r1, %r2, %r3},
        {%r4, %r5, %r6, %r7}, {%r11, %r12}, {0, 0, 0, 0};)" +
                                     kStoreAccumulators,
                                 input);
  const auto *a = reinterpret_cast<const uint8_t *>(input.data());
  const auto *b = reinterpret_cast<const int8_t *>(input.data()) + 512;
  for (int i = 0; i < 128; ++i) {
    int sum = 0;
    for (int k = 0; k < 32; ++k)
      sum += a[i / 8 * 32 + k] * b[i % 8 * 32 + k];
    CHECK(static_cast<int>(output[i]) == sum);
  }
}

TEST_CASE("stmatrix transposes") {
  const Words input = makeRandomWords(32);
  const Words output = runKernel(R"(
      mov.u32 %r9, tile;
      ld.global.b32 %r0, [%own];
      mad.lo.u32 %r8, %t, 16, %r9;
      stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r8], {%r0};
      mad.lo.u32 %r8, %t, 4, %r9;
      ld.shared.b32 %r0, [%r8];
      st.global.b32 [%own], %r0;)",
                                 input);
  const auto getHalf = [](const Words &words, int row, int column) {
    return words[row * 4 + column / 2] >> column % 2 * 16 & 0xFFFF;
  };
  for (int i = 0; i < 64; ++i)
    CHECK(getHalf(output, i / 8, i % 8) == getHalf(input, i % 8, i / 8));
}

TEST_CASE("wgmma reads a swizzled tile, once both have been waited for") {
  // Every value of B's column n is n + 1 for k in [16, 32) and 0 elsewhere.
  Words input(512);
  for (int n = 0; n < 8; ++n)
    for (int word = 8; word < 16; ++word)
      input[n * 32 + (word ^ n << 2)] =
          (std::bit_cast<uint32_t>(static_cast<float>(n + 1)) >> 16) * 0x10001;
  const bool waitsForCopy = GENERATE(true, false);
  const bool waitsForWgmma = GENERATE(true, false);
  const Words output =
      runKernel(std::string(R"(
      mov.u32 %r9, tile;
      mad.lo.u32 %r8, %t, 8, %r9;
      mad.wide.u32 %rd0, %t, 8, %base;
      cp.async.ca.shared.global [%r8], [%rd0], 8;)") +
                    (waitsForCopy ? "cp.async.wait_all;" : "") + R"(
      bar.sync 0;
      add.u32 %r9, %r9, 32; shr.u32 %r9, %r9, 4;
      mov.b64 %rd1, {%r9, 0x40000040};
      mov.b32 %r4, 0x40004000;
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r0, %r1, %r2, %r3},
        {%r4, %r4, %r4, %r4}, %rd1, 0, 1, 1, 0;
      wgmma.commit_group.sync.aligned;
      wgmma.wait_group.sync.aligned )" +
                    (waitsForWgmma ? "0;" : "1;") + kStoreAccumulators,
                input, 128);
  for (int i = 0; i < 512; ++i) {
    const auto value = std::bit_cast<float>(output[i]);
    CHECK((waitsForCopy && waitsForWgmma ? value == 2 * 16 * (i % 8 + 1)
                                         : std::isnan(value)));
  }
}

TEST_CASE("a bulk copy completes its mbarrier only with all its bytes") {
  const auto makeCopyKernel = [](int expected) {
    return R"(
      mov.u32 %r9, tile;
      setp.eq.u32 %p0, %t, 0;
      @%p0 mbarrier.init.shared.b64 [%r9+512], 1;
      bar.sync 0;
      @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r9+512], )" +
           std::to_string(expected) + R"(;
      @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
        [%r9], [%base+128], 128, [%r9+512];
    WAIT:
      mbarrier.try_wait.parity.shared.b64 %p1, [%r9+512], 0;
      @!%p1 bra WAIT;
      mad.lo.u32 %r8, %t, 4, %r9;
      ld.shared.b32 %r0, [%r8];
      st.global.b32 [%own], %r0;)";
  };
  const Words input = makeRandomWords(64);
  const Words output = runKernel(makeCopyKernel(128), input);
  CHECK(std::equal(input.begin() + 32, input.end(), output.begin()));
  CHECK(getKernelStatus(makeCopyKernel(144)) == Status::LaunchTimeout);
}

TEST_CASE("invalid operations fault") {
  CHECK(getKernelStatus("ld.global.b32 %r0, [%own+132];") ==
        Status::IllegalAddress);
  CHECK(getKernelStatus("ld.shared.b32 %r0, [tile+1024];") ==
        Status::IllegalAddress);
  CHECK(getKernelStatus("ld.global.b64 %rd0, [%own];") ==
        Status::MisalignedAddress);
  CHECK(getKernelStatus("bar.sync 1, 96;", 64) == Status::LaunchTimeout);
  CHECK(getKernelStatus("frobnicate.b32 %r0;") == Status::InvalidPtx);
  CHECK(getKernelStatus("setp.eq.u32 %p0, %t, 3; @%p0 ret;"
                        "shfl.sync.idx.b32 %r0, %t, 3, 31, -1;") ==
        Status::IllegalInstruction);
}

TEST_CASE("a dependent launch may read only old data before its wait") {
  Device device(Words(64));
  REQUIRE(device.run("st.global.b32 [%own], %t;") == Status::Success);
  CHECK(device.run("ld.global.b32 %r0, [%own+128]; griddepcontrol.wait;"
                   "ld.global.b32 %r0, [%own];",
                   32, true) == Status::Success);
  CHECK(device.run("ld.global.b32 %r0, [%own]; griddepcontrol.wait;", 32,
                   true) == Status::LaunchFailed);
}
#else
TEST_CASE("the emulator") { WARN("skipped: it is built on Linux only"); }
#endif
