#include "runtime/CUDA/Gpu.h"
#include "test/Support/ErrorMatchers.h"
#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>
#include <cstring>

using namespace rlx;
using namespace rlx::test;
using Catch::Contains;

TEST_CASE("the best supported variant is selected") {
  auto [capability, variant, image] =
      GENERATE(table<int, std::string, std::string>({{80, "sm_80", "cubin"},
                                                     {89, "sm_80", "cubin"},
                                                     {90, "sm_90a", "cubin"},
                                                     {100, "sm_80", "ptx"}}));
  RuntimeFixture fixture;
  fixture.driver.capability = capability;
  CHECK(fixture.load("cuda").getTarget().variant == variant);
  CHECK(fixture.driver.loadedImage == image);
}

TEST_CASE("a GPU that supports no variant is unavailable") {
  RuntimeFixture fixture;
  fixture.driver.capability = 75;
  CHECK_THROWS_WITH(fixture.load("cuda"),
                    "Fake (sm_75) cannot run sm_80 or sm_90a");
  fixture.driver.capability = 80;
  CHECK_ERROR_CODE(fixture.load("cuda", {.variant = "sm_90a"}),
                   DeviceUnavailable);
  fixture.driver.failNext("cuInit");
  CHECK_ERROR_CODE(fixture.load("cuda"), DeviceUnavailable);
  CHECK_ERROR_CODE(cuda::Driver::open("libabsent.so"), DeviceUnavailable);
}

TEST_CASE("a driver that rejects the cubin gets the PTX, logged") {
  RuntimeFixture fixture;
  fixture.driver.failNext("cuModuleLoadDataEx");
  fixture.load("cuda");
  CHECK(fixture.driver.loadedImage == "ptx");
  CHECK_THAT(fixture.log, Contains("rejected the sm_90a cubin"));
  fixture.driver.failNext("cuModuleLoadDataEx", 2);
  CHECK_THROWS_WITH(fixture.load("cuda"), Contains("update the NVIDIA driver"));
}

TEST_CASE("out of memory in module loading is not a driver error") {
  RuntimeFixture fixture;
  fixture.driver.failNext("cuModuleLoadDataEx", 2, cuda::kOutOfMemory);
  CHECK_THROWS_WITH(fixture.load("cuda"),
                    Contains("no memory left for the code"));
}

TEST_CASE("oversized weights report required and free bytes") {
  RuntimeFixture fixture;
  fixture.driver.memoryBytes = 1024;
  CHECK_THROWS_WITH(
      fixture.load("cuda"),
      Catch::Matches(".*needs [0-9.]+ .iB and Fake.* has 1.0 KiB free.*"));
}

TEST_CASE("a queue finishes its work before it frees its memory") {
  RuntimeFixture fixture;
  std::unique_ptr<Queue> queue = fixture.load("cuda").createQueue();
  CHECK(queue->allocate(0) != 0);
  queue->allocate(1 << 20);
  queue.reset();
  CHECK(fixture.driver.getCallCount("cuStreamSynchronize") == 1);
}

TEST_CASE("a context that was not pushed is not popped") {
  FakeDriver driver;
  const cuda::Gpu gpu(driver.table, "m.rlx");
  driver.failNext("cuCtxPushCurrent");
  {
    const cuda::Gpu::Scope scope(gpu);
  }
  CHECK(driver.getCallCount("cuCtxPopCurrent") == 0);
}

TEST_CASE("multi-chunk weights are uploaded intact") {
  FakeModel model;
  auto bytes = model.addWeight("big", *findEncoding("f32"), 1300, 1024, false);
  RuntimeFixture fixture(model);
  uint64_t address = fixture.load("cuda").getWeightAddress(
      *fixture.artifact.findWeight("big"));
  CHECK(std::memcmp(reinterpret_cast<void *>(address), bytes.data(),
                    bytes.size()) == 0);
  fixture.driver.memoryBytes = 1 << 20;
  CHECK_THROWS_WITH(fixture.load("cuda"), Contains("it needs 5.1 MiB"));
}

TEST_CASE("a failure of any call is an error that leaks nothing") {
  const char *function =
      GENERATE("cuDevicePrimaryCtxRetain", "cuMemAlloc", "cuMemHostAlloc",
               "cuStreamCreate", "cuEventCreate", "cuMemcpyHtoDAsync",
               "cuMemGetInfo", "cuMemsetD8Async", "cuModuleGetFunction");
  RuntimeFixture fixture;
  fixture.driver.failNext(function);
  CHECK_THROWS_WITH(Generator(fixture.load("cuda")).decode(1),
                    Contains(function));
  fixture.device.reset();
  CHECK(fixture.driver.liveResourceCount == 0);
}

TEST_CASE("a kernel's fault ends the wait for its token") {
  RuntimeFixture fixture;
  Generator generator(fixture.load("cuda"));
  fixture.driver.hasFaulted = true;
  CHECK_THROWS_WITH(generator.decode(3, true), Contains("FAULT"));
}

TEST_CASE("every launch but a step's first is a dependent launch") {
  RuntimeFixture fixture;
  Generator(fixture.load("cuda")).decode(1);
  CHECK(fixture.driver.isDependentLaunch ==
        std::vector{false, true, true, true});
  fixture.device.reset();
  CHECK(fixture.driver.liveResourceCount == 0);
}

TEST_CASE("steady decode is one graph launch a token, and one copy a page") {
  RuntimeFixture fixture;
  Generator generator(fixture.load("cuda"));
  const int copies = fixture.driver.getCallCount("cuMemcpyHtoDAsync");
  generator.decode(500, true);
  CHECK(fixture.driver.getCallCount("cuGraphLaunch") == 500);
  CHECK(fixture.driver.getCallCount("cuLaunchKernelEx") == 4);
  // The first step's inputs, and each later page.
  CHECK(fixture.driver.getCallCount("cuMemcpyHtoDAsync") - copies ==
        2 + 500 / step::kPageTokens);
  CHECK(fixture.driver.getCallCount("cuMemcpyDtoHAsync") == 0);
  CHECK(fixture.driver.getCallCount("cuStreamSynchronize") == 0);
}

TEST_CASE("a prefill shape is captured on its third run") {
  RuntimeFixture fixture;
  Context context(fixture.load("cuda"), {});
  const std::vector prompt(40, 3);
  const Feed feed{0, prompt};
  for (int expected : {0, 0, 1, 2}) {
    int32_t sampledTokens = 0;
    context.feed({&feed, 1}, {&sampledTokens, 1});
    CHECK(fixture.driver.getCallCount("cuGraphLaunch") == expected);
  }
}
