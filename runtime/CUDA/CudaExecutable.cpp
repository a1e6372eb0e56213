#include "runtime/CUDA/CudaExecutable.h"

#include <exception>
#include <thread>

namespace rlx::cuda {

/// Building a graph costs more than launching a step, so a prefill shape gets
/// one only after it has recurred.
constexpr int kDirectRunCount = 2;

CudaExecutable::CudaExecutable(StreamState &queue,
                               std::vector<Launch> resolvedLaunches,
                               bool isRepeated)
    : queue(queue), gpu(queue.gpu), launches(std::move(resolvedLaunches)),
      remainingDirectRunCount(isRepeated ? 0 : kDirectRunCount),
      tracker(queue.options.maxGraphAttemptCount) {
  std::vector<Function> functions(queue.plan.kernels.size());
  for (Launch &launch : launches) {
    const fb::KernelT &kernel = *queue.plan.kernels[launch.dispatch->kernel];
    Function &function = functions[launch.dispatch->kernel];
    if (!function)
      function = queue.kernels.getFunction(kernel);
    KernelCall call{function,
                    {.block = {static_cast<unsigned>(kernel.threads), 1, 1},
                     .sharedBytes = static_cast<unsigned>(kernel.shared_bytes),
                     .stream = queue.stream.get()}};
    std::ranges::copy(launch.grid, call.config.grid);
    // The driver reads as many bytes as each parameter has, from the low end.
    for (uint64_t &argument : launch.arguments)
      call.parameters.push_back(&argument);
    calls.push_back(std::move(call));
  }
}

void CudaExecutable::launch(KernelCall &call, bool isDependentLaunch) const {
  static constexpr LaunchAttribute kDependentLaunch{
      kLaunchProgrammaticSerialization, {1}};
  call.config.attributes = isDependentLaunch ? &kDependentLaunch : nullptr;
  call.config.attributeCount = isDependentLaunch;
  Result result = gpu.cuLaunchKernelEx.call(&call.config, call.function,
                                            call.parameters.data(), nullptr);
  if (result != kSuccess) {
    const fb::DispatchT &dispatch = *launches[&call - calls.data()].dispatch;
    gpu.check(
        ("launching " + queue.plan.kernels[dispatch.kernel]->name).c_str(),
        result);
  }
}

void CudaExecutable::launchAll() {
  for (KernelCall &call : calls)
    launch(call, queue.plan.dependent_launch && &call != calls.data());
}

void CudaExecutable::capture() {
  Stream stream = queue.stream.get();
  gpu(&Driver::cuStreamBeginCapture, stream, kCaptureThreadLocal);
  // The capture must end even if a launch fails.
  std::exception_ptr failure;
  try {
    launchAll();
  } catch (...) {
    failure = std::current_exception();
  }
  Graph captured = nullptr;
  Result result = gpu.cuStreamEndCapture.call(stream, &captured);
  Owned<Graph> source = gpu.adoptHandle(captured, &Driver::cuGraphDestroy);
  if (failure)
    std::rethrow_exception(failure);
  gpu.check(gpu.cuStreamEndCapture.name, result);
  GraphExec instance = nullptr;
  gpu(&Driver::cuGraphInstantiateWithFlags, &instance, captured, 0);
  graph = gpu.adoptHandle(instance, &Driver::cuGraphExecDestroy);
}

bool CudaExecutable::countRunAndCheckGraphUse() {
  if (remainingDirectRunCount > 0) {
    --remainingDirectRunCount;
    return false;
  }
  queue.trackers.insert(&tracker);
  return true;
}

/// Returns whether the step was launched as a graph.
bool CudaExecutable::tryGraphLaunch() {
  if (!countRunAndCheckGraphUse())
    return false;
  if (!queue.options.useGraphs) {
    tracker.onIneligibleStep("graphs are disabled");
    return false;
  }
  const bool isRetry = tracker.getState() == GraphTracker::State::Retrying;
  const bool shouldCapture = tracker.onEligibleStep();
  if (!shouldCapture && !graph)
    return false;
  try {
    if (shouldCapture)
      capture();
    gpu(&Driver::cuGraphLaunch, graph.get(), queue.stream.get());
  } catch (const DriverError &error) {
    graph.reset();
    tracker.onFailure();
    ++queue.history.failureCount;
    queue.history.lastError = error.cause;
    bool isFinal = tracker.getState() == GraphTracker::State::Abandoned;
    queue.options.log(
        LogLevel::Warning,
        "a CUDA graph failed (" + error.cause +
            "); its kernels launch directly " +
            (isFinal ? "from now on" : "until it is tried again"));
    return false;
  }
  if (shouldCapture) {
    tracker.onSuccess();
    ++queue.history.captureCount;
    if (isRetry)
      queue.options.log(LogLevel::Info,
                        "a CUDA graph that failed is live again");
  }
  return true;
}

void CudaExecutable::run() {
  Gpu::Scope scope(gpu);
  if (!tryGraphLaunch())
    launchAll();
}

std::vector<Interval> CudaExecutable::profile() {
  if (countRunAndCheckGraphUse())
    tracker.onIneligibleStep("profiling");
  Gpu::Scope scope(gpu);
  Stream stream = queue.stream.get();
  std::vector<Owned<Event>> events(calls.size() + 1);
  for (Owned<Event> &event : events)
    event = gpu.createEvent(0);

  // Short kernels run faster than the host launches them. Delaying the stream
  // while they are enqueued excludes launch overhead from their times.
  auto delayStream = [](void *launches) {
    std::this_thread::sleep_for(std::chrono::microseconds(20) *
                                reinterpret_cast<uintptr_t>(launches));
  };
  gpu(&Driver::cuLaunchHostFunc, stream, delayStream,
      reinterpret_cast<void *>(calls.size()));
  gpu(&Driver::cuEventRecord, events[0].get(), stream);
  for (size_t index = 0; index < calls.size(); ++index) {
    launch(calls[index], false);
    gpu(&Driver::cuEventRecord, events[index + 1].get(), stream);
  }
  gpu(&Driver::cuStreamSynchronize, stream);

  std::vector<Interval> intervals;
  double start = 0;
  for (size_t index = 0; index < calls.size(); ++index) {
    float milliseconds = 0;
    gpu(&Driver::cuEventElapsedTime, &milliseconds, events[index].get(),
        events[index + 1].get());
    intervals.push_back({start, start + milliseconds / 1e3});
    start = intervals.back().end;
  }
  return intervals;
}

} // namespace rlx::cuda
