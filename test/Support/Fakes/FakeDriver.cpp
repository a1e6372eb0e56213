#include "test/Support/Fakes/FakeDriver.h"

#include "test/Support/Fakes/FakeModel.h"

#include <cstring>
#include <future>

namespace rlx::cuda {

using Work = std::function<void()>;

struct OpaqueStream {
  void push(const Work &work) {
    const std::scoped_lock lock(mutex);
    if (capture)
      return capture->push_back(work);
    last = std::async(std::launch::async, [work, before = last]() mutable {
      if (before.valid())
        std::exchange(before, {}).wait();
      work();
    });
  }
  std::shared_future<void> getTailLength() {
    push([] {});
    const std::scoped_lock lock(mutex);
    return last;
  }

  std::mutex mutex;
  std::shared_future<void> last;
  std::optional<std::vector<Work>> capture;
};
struct OpaqueEvent {
  std::shared_future<void> completion;
};
struct OpaqueGraph : std::vector<Work> {};
struct OpaqueGraphExec : std::vector<Work> {};
struct OpaqueModule {};
struct OpaqueContext {};

} // namespace rlx::cuda

namespace rlx::test {
namespace {

using namespace cuda;

constexpr Result kFault = 700;

FakeDriver *activeDriver = nullptr;
thread_local int contextDepth = 0;

/// Binds `entry` to a lambda without captures, which may return nothing.
template <typename Body, typename... Parameters>
void define(Entry<Parameters...> &entry, Body, bool needsContext = true) {
  static const char *name = entry.name;
  static const bool isChecked = needsContext;
  entry.call = [](Parameters... arguments) -> Result {
    assert(contextDepth > 0 || !isChecked);
    if (Result result = activeDriver->recordCall(name))
      return result;
    if constexpr (std::is_void_v<decltype(Body()(arguments...))>)
      return Body()(arguments...), kSuccess;
    else
      return Body()(arguments...);
  };
}

template <typename Object>
void create(Object **handle) {
  *handle = new Object;
  ++activeDriver->liveResourceCount;
}
template <typename Object>
void defineDestroy(Entry<Object *> &entry) {
  define(entry, [](Object *handle) {
    delete handle;
    --activeDriver->liveResourceCount;
  });
}

void *allocate(size_t bytes) {
  assert(bytes > 0);
  ++activeDriver->liveResourceCount;
  // New GPU memory is uninitialised.
  return std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0xcd,
                     bytes);
}
void release(void *memory) {
  --activeDriver->liveResourceCount;
  std::free(memory);
}
void *toPointer(uint64_t address) { return reinterpret_cast<void *>(address); }

void defineDevice(Driver &table) {
  define(table.cuInit, [](unsigned) {}, false);
  define(
      table.cuGetErrorName,
      [](Result result, const char **name) {
        *name = result == FakeDriver::kInjected ? "INJECTED" : "FAULT";
      },
      false);
  define(table.cuDeviceGet, [](int *device, int) { *device = 0; }, false);
  define(
      table.cuDeviceGetName,
      [](char *name, int size, int) { std::strncpy(name, "Fake", size); },
      false);
  define(
      table.cuDeviceGetAttribute,
      [](int *value, int attribute, int) {
        *value = attribute == kAttributeCapabilityMajor
                     ? activeDriver->capability / 10
                     : activeDriver->capability % 10;
      },
      false);
  define(
      table.cuDevicePrimaryCtxRetain,
      [](ContextHandle *context, int) {
        static OpaqueContext primary;
        *context = &primary;
        ++activeDriver->liveResourceCount;
      },
      false);
  define(
      table.cuDevicePrimaryCtxRelease,
      [](int) { --activeDriver->liveResourceCount; }, false);
  define(table.cuCtxPushCurrent, [](ContextHandle) { ++contextDepth; }, false);
  define(table.cuCtxPopCurrent, [](ContextHandle *) { --contextDepth; });
}

void defineMemory(Driver &table) {
  define(table.cuMemGetInfo, [](size_t *free, size_t *total) {
    *free = *total = activeDriver->memoryBytes;
  });
  define(table.cuMemAlloc, [](uint64_t *address, size_t bytes) {
    if (bytes > activeDriver->memoryBytes)
      return kOutOfMemory;
    *address = reinterpret_cast<uint64_t>(allocate(bytes));
    return kSuccess;
  });
  define(table.cuMemFree,
         [](uint64_t address) { release(toPointer(address)); });
  define(table.cuMemHostAlloc,
         [](void **host, size_t bytes, unsigned) { *host = allocate(bytes); });
  define(table.cuMemHostGetDevicePointer,
         [](uint64_t *address, void *host, unsigned) {
           *address = reinterpret_cast<uint64_t>(host);
         });
  define(table.cuMemFreeHost, [](void *host) { release(host); });
  define(table.cuMemcpyHtoDAsync, [](uint64_t destination, const void *source,
                                     size_t bytes, Stream stream) {
    stream->push([=] { std::memcpy(toPointer(destination), source, bytes); });
  });
  define(table.cuMemcpyDtoHAsync, [](void *destination, uint64_t source,
                                     size_t bytes, Stream stream) {
    stream->push([=] { std::memcpy(destination, toPointer(source), bytes); });
  });
  define(table.cuMemsetD8Async, [](uint64_t destination, unsigned char value,
                                   size_t bytes, Stream stream) {
    stream->push([=] { std::memset(toPointer(destination), value, bytes); });
  });
}

void launch(const LaunchConfig &config, const Kernel &kernel,
            void **parameters) {
  activeDriver->isDependentLaunch.push_back(config.attributeCount > 0);
  std::vector<uint64_t> words(kernel.argumentCount);
  for (int i = 0; i < kernel.argumentCount; ++i)
    std::memcpy(&words[i], parameters[i], i + 1 < kernel.argumentCount ? 8 : 4);
  config.stream->push([=] {
    for (unsigned y = 0; y < config.grid[1] && !activeDriver->hasFaulted; ++y)
      for (unsigned x = 0; x < config.grid[0]; ++x)
        kernel.function(words.data(), x, y, 0, nullptr);
  });
}

void defineKernels(Driver &table) {
  define(table.cuModuleLoadDataEx,
         [](Module *module, const void *image, unsigned, int *, void **) {
           activeDriver->loadedImage = static_cast<const char *>(image);
           create(module);
         });
  defineDestroy(table.cuModuleUnload);
  define(table.cuModuleGetFunction,
         [](Function *function, Module, const char *name) {
           *function = reinterpret_cast<Function>(const_cast<Kernel *>(
               &*std::ranges::find(getFakeKernels(), name, &Kernel::name)));
         });
  define(table.cuFuncSetAttribute, [](Function, int, int) {});
  define(table.cuLaunchKernelEx,
         [](const LaunchConfig *config, Function function, void **parameters,
            void **) {
           launch(*config, *reinterpret_cast<Kernel *>(function), parameters);
         });
  define(table.cuLaunchHostFunc,
         [](Stream stream, void (*function)(void *), void *user) {
           stream->push([=] { function(user); });
         });
}

void defineStreams(Driver &table) {
  define(table.cuStreamCreate,
         [](Stream *stream, unsigned) { create(stream); });
  defineDestroy(table.cuStreamDestroy);
  define(table.cuStreamSynchronize, [](Stream stream) {
    stream->getTailLength().wait();
    return activeDriver->hasFaulted ? kFault : kSuccess;
  });
  define(table.cuStreamQuery, [](Stream stream) {
    if (activeDriver->hasFaulted)
      return kFault;
    return stream->last.wait_for(std::chrono::seconds(0)) ==
                   std::future_status::ready
               ? kSuccess
               : kNotReady;
  });
  define(table.cuEventCreate, [](Event *event, unsigned) { create(event); });
  defineDestroy(table.cuEventDestroy);
  define(table.cuEventRecord, [](Event event, Stream stream) {
    event->completion = stream->getTailLength();
  });
  define(table.cuEventSynchronize,
         [](Event event) { event->completion.wait(); });
  define(table.cuEventElapsedTime,
         [](float *milliseconds, Event, Event) { *milliseconds = 1; });
}

void defineGraphs(Driver &table) {
  define(table.cuStreamBeginCapture,
         [](Stream stream, int) { stream->capture.emplace(); });
  // A capture ends even when this fails.
  table.cuStreamEndCapture.call = [](Stream stream, Graph *graph) {
    std::vector<Work> captured = *std::exchange(stream->capture, {});
    Result result = activeDriver->recordCall("cuStreamEndCapture");
    if (result == kSuccess) {
      create(graph);
      (*graph)->swap(captured);
    }
    return result;
  };
  define(table.cuGraphInstantiateWithFlags,
         [](GraphExec *instance, Graph graph, unsigned long long) {
           create(instance);
           (*instance)->assign(graph->begin(), graph->end());
         });
  define(table.cuGraphLaunch, [](GraphExec instance, Stream stream) {
    stream->push([all = *instance] {
      for (const Work &work : all)
        work();
    });
  });
  defineDestroy(table.cuGraphDestroy);
  defineDestroy(table.cuGraphExecDestroy);
}

} // namespace

FakeDriver::FakeDriver() {
  assert(!activeDriver);
  activeDriver = this;
  defineDevice(table);
  defineMemory(table);
  defineKernels(table);
  defineStreams(table);
  defineGraphs(table);
}

FakeDriver::~FakeDriver() { activeDriver = nullptr; }

void FakeDriver::failNext(const std::string &function, int count,
                          Result result) {
  const std::scoped_lock lock(mutex);
  failures[function] = {count, result};
}

int FakeDriver::getCallCount(const std::string &function) {
  const std::scoped_lock lock(mutex);
  return callCounts[function];
}

Result FakeDriver::recordCall(const std::string &function) {
  const std::scoped_lock lock(mutex);
  ++callCounts[function];
  auto &[remainingCount, result] = failures[function];
  if (remainingCount == 0)
    return kSuccess;
  --remainingCount;
  return result;
}

} // namespace rlx::test
