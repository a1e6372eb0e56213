// The entry points of streams, graphs and events.
#include "test/Support/Emulator/Context.h"

#include <utility>

namespace rlx::emulator {
namespace {

/// The stream, if it is capturing. The default stream never is.
Stream *findCapturingStream(Context &context, Handle handle) {
  if (!handle) {
    requireCurrent();
    return nullptr;
  }
  Stream &stream = *context.streams[handle];
  return stream.capture ? &stream : nullptr;
}

} // namespace

void Context::submit(Handle stream, Work work) {
  if (Stream *capturingStream = findCapturingStream(*this, stream);
      capturingStream && capturingStream->capture)
    capturingStream->capture->push_back(std::move(work));
  else
    work();
}

void Context::submitSerial(Handle stream, Work work) {
  submit(stream, [this, work = std::move(work)] {
    memory.beginEpoch();
    work();
  });
}

Status cuStreamCreate(Handle *stream, unsigned) {
  return withContext([&](Context &context) {
    requireCurrent();
    *stream = context.streams.add({});
  });
}

Status cuStreamDestroy_v2(Handle stream) {
  return withContext([&](Context &context) { context.streams.remove(stream); });
}

Status cuStreamSynchronize(Handle stream) {
  return withContext([&](Context &context) {
    if (Stream *capturingStream = findCapturingStream(context, stream)) {
      capturingStream->isCaptureInvalidated = true;
      fail(Status::CaptureUnsupported, "waiting for a stream during capture");
    }
    context.memory.beginEpoch();
  });
}

Status cuStreamQuery(Handle stream) { return cuStreamSynchronize(stream); }

Status cuLaunchHostFunc(Handle stream, void (*function)(void *), void *data) {
  return withContext([&](Context &context) {
    context.submitSerial(stream, [=] { runUnlocked([=] { function(data); }); });
  });
}

Status cuStreamBeginCapture_v2(Handle stream, int) {
  return withContext([&](Context &context) {
    if (!stream || findCapturingStream(context, stream))
      fail(Status::IllegalState, "this stream cannot begin a capture");
    *context.streams[stream] = {Graph{},
                                consumeInjectedFailure("FAIL_CAPTURES")};
  });
}

Status cuStreamEndCapture(Handle stream, Handle *graph) {
  *graph = nullptr;
  return withContext([&](Context &context) {
    Stream endedStream = std::exchange(*context.streams[stream], {});
    if (!endedStream.capture)
      fail(Status::IllegalState, "the stream is not capturing");
    if (endedStream.isCaptureInvalidated)
      fail(Status::CaptureInvalidated);
    *graph = context.graphs.add(std::move(*endedStream.capture));
  });
}

Status cuGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                   unsigned long long) {
  return withContext([&](Context &context) {
    if (consumeInjectedFailure("FAIL_GRAPHS"))
      fail(Status::OutOfMemory);
    *executable = context.executables.add(*context.graphs[graph]);
  });
}

Status cuGraphLaunch(Handle executable, Handle stream) {
  return withContext([&](Context &context) {
    context.submitSerial(stream,
                         [&context, graph = context.executables[executable]] {
                           for (const Work &work : *graph)
                             work();
                           context.memory.beginEpoch();
                         });
  });
}

Status cuGraphDestroy(Handle graph) {
  return withContext([&](Context &context) { context.graphs.remove(graph); });
}

Status cuGraphExecDestroy(Handle executable) {
  return withContext(
      [&](Context &context) { context.executables.remove(executable); });
}

Status cuEventCreate(Handle *event, unsigned) {
  return withContext([&](Context &context) {
    requireCurrent();
    *event = context.events.add({});
  });
}

Status cuEventRecord(Handle event, Handle stream) {
  return withContext([&](Context &context) {
    context.submit(stream, [time = context.events[event]] {
      *time = std::chrono::steady_clock::now();
    });
  });
}

Status cuEventSynchronize(Handle event) {
  return withContext([&](Context &context) { context.events[event]; });
}

Status cuEventElapsedTime(float *milliseconds, Handle start, Handle end) {
  return withContext([&](Context &context) {
    const Event first = *context.events[start];
    const Event last = *context.events[end];
    if (!first || !last)
      fail(Status::InvalidHandle, "timing an event that was never recorded");
    *milliseconds =
        std::chrono::duration<float, std::milli>(*last - *first).count();
  });
}

Status cuEventDestroy_v2(Handle event) {
  return withContext([&](Context &context) { context.events.remove(event); });
}

} // namespace rlx::emulator
