// A mock of the part of Apple's metal-cpp that the Metal device calls. Misuse
// aborts, as Metal's validation does. Mock.cpp has the rules.
#pragma once

#include "test/Support/Metal/Compiler.h"

#include <cstddef>
#include <optional>

using dispatch_data_t = std::string *;
#define DISPATCH_DATA_DESTRUCTOR_DEFAULT nullptr
inline dispatch_data_t dispatch_data_create(const void *bytes, size_t size,
                                            std::nullptr_t, std::nullptr_t) {
  return new std::string(static_cast<const char *>(bytes), size);
}
inline void dispatch_release(dispatch_data_t data) { delete data; }

namespace NS {

using UInteger = unsigned long;
enum StringEncoding { UTF8StringEncoding };

class Object {
public:
  Object();
  Object(const Object &) = delete;
  virtual ~Object();
  void release();

  int referenceCount = 1;
};

template <typename Self>
struct Referencing : Object {
  static Self *alloc() { return new Self; }
  Self *init() { return static_cast<Self *>(this); }
  Self *retain() { return ++referenceCount, init(); }
};

struct AutoreleasePool : Referencing<AutoreleasePool> {
  AutoreleasePool();
  ~AutoreleasePool() override;

  AutoreleasePool *outer;
  std::vector<Object *> objects;
};

struct String : Referencing<String> {
  static String *string(const char *text, StringEncoding);
  const char *utf8String() const { return text.c_str(); }

  std::string text;
};

struct Error : Referencing<Error> {
  String *localizedDescription() const;

  std::string text;
};

} // namespace NS

namespace MTL {

using NS::Referencing;
using NS::UInteger;

enum ResourceOptions { ResourceStorageModeShared };
enum LanguageVersion { LanguageVersion3_1 };
enum GPUFamily { GPUFamilyApple7 };
enum DispatchType { DispatchTypeSerial, DispatchTypeConcurrent };
enum BarrierScope { BarrierScopeBuffers };
enum CommandBufferStatus {
  CommandBufferStatusNotEnqueued,
  CommandBufferStatusCommitted = 2,
  CommandBufferStatusCompleted = 4,
  CommandBufferStatusError
};

struct Size {
  Size(UInteger width, UInteger height, UInteger depth)
      : width(width), height(height), depth(depth) {}
  UInteger width, height, depth;
};

struct Buffer : Referencing<Buffer> {
  ~Buffer() override;
  void *contents() { return start; }
  UInteger length() const { return size; }

  char *start = nullptr;
  UInteger size = 0;
  bool ownsMemory = false;
};

struct CompileOptions : Referencing<CompileOptions> {
  void setLanguageVersion(LanguageVersion) { hasVersion = true; }
  void setFastMathEnabled(bool enabled) { fastMath = enabled; }

  bool hasVersion = false;
  bool fastMath = true;
};

struct Function : Referencing<Function> {
  rlx::emulator::Kernel kernel;
};

struct Library : Referencing<Library> {
  Function *newFunction(const NS::String *name);

  std::map<std::string, rlx::emulator::Kernel> kernels;
};

struct ComputePipelineState : Referencing<ComputePipelineState> {
  UInteger threadExecutionWidth() const { return 32; }
  UInteger maxTotalThreadsPerThreadgroup() const;

  rlx::emulator::Kernel kernel;
};

struct Dispatch {
  struct Slot {
    const Buffer *buffer;
    UInteger offset;
    uint32_t scalar;
  };
  const ComputePipelineState *pipeline = nullptr;
  std::array<std::optional<Slot>, 31> slots;
  UInteger memoryBytes = 0;
  Size grid{0, 0, 0};
  int threads = 0;
};

struct ComputeCommandEncoder : Referencing<ComputeCommandEncoder> {
  void setComputePipelineState(const ComputePipelineState *state);
  void setBuffer(const Buffer *buffer, UInteger offset, UInteger index);
  void setBytes(const void *bytes, UInteger length, UInteger index);
  void setThreadgroupMemoryLength(UInteger length, UInteger index);
  void dispatchThreadgroups(Size grid, Size threads);
  void memoryBarrier(BarrierScope);
  void endEncoding();

  struct CommandBuffer *commands = nullptr;
  DispatchType type = DispatchTypeSerial;
  Dispatch next;
  int barrierCount = 0;
};

struct CommandBuffer : Referencing<CommandBuffer> {
  ComputeCommandEncoder *computeCommandEncoder(DispatchType type);
  void commit();
  void waitUntilCompleted();
  CommandBufferStatus status();
  NS::Error *error() const;
  double GPUStartTime() const { return startTime; }
  double GPUEndTime() const { return endTime; }

  struct CommandQueue *queue = nullptr;
  CommandBufferStatus state = CommandBufferStatusNotEnqueued;
  bool isEncoding = false;
  bool wasPolled = false;
  /// The dispatches between barriers.
  std::vector<std::vector<Dispatch>> waves;
  std::string fault;
  double startTime = 0, endTime = 0;
};

struct CommandQueue : Referencing<CommandQueue> {
  CommandBuffer *commandBuffer();

  std::vector<CommandBuffer *> committed;
};

struct Device : Referencing<Device> {
  NS::String *name() const;
  bool supportsFamily(GPUFamily) { return true; }
  UInteger maxBufferLength() const;
  UInteger maxThreadgroupMemoryLength() const { return 32 << 10; }
  uint64_t recommendedMaxWorkingSetSize() const { return maxBufferLength(); }
  UInteger currentAllocatedSize() const;

  Buffer *newBuffer(UInteger length, ResourceOptions);
  Buffer *newBuffer(const void *pointer, UInteger length, ResourceOptions,
                    std::nullptr_t deallocator);
  CommandQueue *newCommandQueue() { return new CommandQueue; }
  Library *newLibrary(const NS::String *source, const CompileOptions *options,
                      NS::Error **error);
  Library *newLibrary(dispatch_data_t data, NS::Error **error);
  ComputePipelineState *newComputePipelineState(const Function *function,
                                                NS::Error **error);
};

inline Device *CreateSystemDefaultDevice() { return new Device; }

} // namespace MTL
