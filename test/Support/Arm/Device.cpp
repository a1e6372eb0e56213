// A CPU device that runs the aarch64-dot variant in Guest.cpp, under qemu-user.
#include "runtime/CPU/CpuDevice.h"
#include "runtime/Format/Container.h"
#include "test/Support/Arm/Protocol.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace rlx::cpu {
namespace {

using namespace arm;

std::byte *toPointer(uint64_t address) {
  return reinterpret_cast<std::byte *>(address);
}

class Guest {
public:
  Guest() {
    const int file = memfd_create("arena", MFD_CLOEXEC);
    std::array<int, 2> sockets{};
    if (ftruncate(file, kArenaBytes) != 0 ||
        mmap(toPointer(kArena), kArenaBytes, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0) == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
      fail("cannot share memory with qemu: {}", describeErrno());
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], kSocket);
    posix_spawn_file_actions_adddup2(&actions, file, kArenaFile);
    // This core has dot products and few other extensions, so a newer
    // instruction traps.
    std::array<const char *, 5> command{"qemu-aarch64", "-cpu", "neoverse-n1",
                                        RLX_GUEST};
    if (posix_spawnp(&process, command[0], &actions, nullptr,
                     const_cast<char **>(command.data()), environ) != 0)
      fail({.hint = "install qemu-user"}, "cannot start qemu-aarch64");
    posix_spawn_file_actions_destroy(&actions);
    close(file);
    close(sockets[1]);
    socket = sockets[0];
  }
  Guest(const Guest &) = delete;
  Guest &operator=(const Guest &) = delete;
  ~Guest() {
    close(socket);
    waitpid(process, nullptr, 0);
    munmap(toPointer(kArena), kArenaBytes);
  }

  int64_t getFreeBytes() const { return kArenaBytes - usedBytes; }
  uint64_t allocate(size_t bytes, const void *contents = nullptr) {
    constexpr size_t kPageBytes = 4096;
    const uint64_t address = kArena + alignUp(usedBytes, kPageBytes);
    usedBytes = address - kArena + bytes + kPageBytes;
    if (usedBytes > kArenaBytes)
      fail("the emulated processor is out of memory");
    if (contents)
      std::memcpy(toPointer(address), contents, bytes);
    return address;
  }

  void run(uint64_t kernel, uint64_t scratch, const Launch &launch) const {
    Job &job = *reinterpret_cast<Job *>(kArena) = {kernel, scratch};
    assert(launch.arguments.size() <= std::size(job.arguments));
    std::ranges::copy(launch.grid, job.grid);
    std::ranges::copy(launch.arguments, job.arguments);
    char byte = 0;
    if (send(socket, &byte, 1, MSG_NOSIGNAL) != 1 ||
        read(socket, &byte, 1) != 1)
      fail("qemu exited in '{}'", launch.dispatch->label);
  }

private:
  pid_t process = 0;
  int socket = -1;
  size_t usedBytes = sizeof(Job);
};

using RunLaunch = std::function<void(const Launch &)>;

class ArmExecutable : public Executable {
public:
  ArmExecutable(RunLaunch runLaunch, std::vector<Launch> launches)
      : runLaunch(std::move(runLaunch)), launches(std::move(launches)) {}

  void run() override { std::ranges::for_each(launches, runLaunch); }
  std::vector<Interval> profile() override {
    fail("an emulated processor cannot be profiled");
  }

private:
  RunLaunch runLaunch;
  std::vector<Launch> launches;
};

class ArmQueue : public Queue {
public:
  ArmQueue(Guest &guest, RunLaunch runLaunch)
      : guest(guest), runLaunch(std::move(runLaunch)) {}

  uint64_t allocate(size_t bytes) override { return guest.allocate(bytes); }
  SharedAllocation allocateShared(size_t bytes) override {
    const uint64_t address = allocate(bytes);
    return {address, toPointer(address)};
  }
  void write(uint64_t address, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, toPointer(address));
  }
  void fill(uint64_t address, size_t bytes, std::byte value) override {
    std::fill_n(toPointer(address), bytes, value);
  }
  void read(uint64_t address, std::span<std::byte> output) override {
    std::copy_n(toPointer(address), output.size(), output.data());
  }
  std::unique_ptr<Executable> prepare(std::vector<Launch> launches,
                                      bool) override {
    return std::make_unique<ArmExecutable>(runLaunch, std::move(launches));
  }
  bool isIdle() override { return true; }
  void wait() override {}

private:
  Guest &guest;
  RunLaunch runLaunch;
};

class ArmDevice : public Device {
public:
  ArmDevice(const Artifact &artifact, const fb::TargetT &target)
      : Device(artifact, target) {
    const std::string blob =
        artifact.readSection(*artifact.findSection(target, "native"));
    code = guest.allocate(blob.size(), blob.data());
    int32_t maxScratchBytes = 0;
    for (const auto &kernel : getPlan().kernels)
      maxScratchBytes = std::max(maxScratchBytes, kernel->shared_bytes);
    scratch = guest.allocate(maxScratchBytes);
    for (const auto &weight : artifact.getManifest().weights)
      weights[weight->name] = guest.allocate(
          getStoredBytes(*weight), artifact.getWeightAddress(*weight));
  }

  std::string getName() const override {
    return "an emulated AArch64 processor";
  }
  Limits getLimits() const override { return kLimits; }
  int64_t getFreeBytes() const override { return guest.getFreeBytes(); }
  uint64_t getWeightAddress(const fb::WeightT &weight) const override {
    return weights.at(weight.name);
  }
  std::unique_ptr<Queue> createQueue() override {
    return std::make_unique<ArmQueue>(guest, [this](const Launch &launch) {
      guest.run(code + getPlan().kernels[launch.dispatch->kernel]->entry,
                scratch, launch);
    });
  }

private:
  Guest guest;
  uint64_t code = 0, scratch = 0;
  std::map<std::string, uint64_t> weights;
};

} // namespace

const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant) {
  return selectTarget(
      artifact, "cpu", variant, "the emulated processor",
      [](std::string_view name) { return name == "aarch64-dot"; });
}

std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options) {
  return std::make_unique<ArmDevice>(artifact,
                                     findTarget(artifact, options.variant));
}

} // namespace rlx::cpu
