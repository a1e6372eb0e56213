#pragma once

#include "runtime/Core/Executor.h"

#include <set>

namespace rlx {

/// A tensor of a general graph, in the caller's memory.
struct TensorView {
  std::string_view name;
  std::string_view type;
  std::span<const int64_t> shape;
  std::span<const std::byte> bytes;
};

/// The buffers of a general graph on a device, and its forward passes.
class Runner {
public:
  Runner(Device &device, ExecutorOptions options);

  /// Sets an input or a param, which keeps its value until it is set again.
  void set(const TensorView &tensor);
  /// Enqueues a forward pass, after `prepare` if its results are out of date.
  void run();
  /// Waits for the last forward pass and copies one output.
  void read(std::string_view output, std::span<std::byte> destination);

  int64_t getPrepareCount() const { return prepareCount; }
  GraphStatistics getGraphStatistics() const {
    return executor.getQueue().getGraphStatistics();
  }

private:
  /// Null if the plan does not use the tensor.
  const Executor::Buffer *
  findBuffer(fb::BufferKind kind, const std::string &name, size_t bytes) const;
  void setInput(const std::string &name, std::span<const std::byte> bytes);

  const Device &device;
  const Artifact &artifact;
  const fb::PlanT &plan;
  Executor executor;
  std::set<std::string> unsetTensors;
  std::set<std::string> prepareInputs;
  bool needsPrepare;
  int64_t prepareCount = 0;
  int64_t forwardCount = 0;
};

} // namespace rlx
