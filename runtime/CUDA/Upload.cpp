#include "runtime/CUDA/Upload.h"

#include "runtime/Support/Host.h"

#include <algorithm>

namespace rlx::cuda {
namespace {

/// Each uploading thread pins a chunk's worth of memory, which takes as long as
/// reading several chunks, and a dozen or so threads saturate PCIe.
int getUploadThreadCount(size_t chunkCount, int maxThreadCount) {
  return static_cast<int>(std::clamp<size_t>(
      chunkCount / 32, 1, std::clamp(maxThreadCount, 1, 16)));
}

} // namespace

WeightPrefetcher::WeightPrefetcher(const Artifact &artifact, int threadCount) {
  auto chunks = artifact.getWeightChunks();
  // One core is left to the driver.
  threadCount = getUploadThreadCount(chunks.size(), threadCount - 1);
  // An error is ignored here, because the upload reports it.
  task = std::async(std::launch::async, [&artifact, chunks, threadCount, this] {
    std::vector<std::vector<std::byte>> buffers(threadCount);
    parallelFor(chunks.size(), threadCount, [&](size_t index, int thread) {
      if (isStopped)
        return;
      buffers[thread].resize(kChunkBytes);
      artifact.readChunk(*chunks[index], buffers[thread].data());
    });
  });
}

DeviceWeights::DeviceWeights(const Gpu &gpu, const Artifact &artifact,
                             int threadCount) {
  auto chunks = artifact.getWeightChunks();
  if (chunks.empty())
    return;
  Gpu::Scope scope(gpu);
  firstOffset = chunks.front()->offset;
  memory =
      gpu.allocate(chunks.back()->offset + chunks.back()->size - firstOffset);

  // One slot a thread is enough: while it waits for its copy, which is several
  // times quicker than its read, the others keep the link busy.
  threadCount = getUploadThreadCount(chunks.size(), threadCount);
  Owned<void *> pinnedBuffers = gpu.allocatePinned(threadCount * kChunkBytes);
  Owned<Stream> stream = gpu.createStream();
  std::vector<Owned<Event>> copyEvents(threadCount);
  for (Owned<Event> &event : copyEvents)
    event = gpu.createEvent(kEventDisableTiming);
  parallelFor(chunks.size(), threadCount, [&](size_t index, int thread) {
    const Artifact::Chunk &chunk = *chunks[index];
    auto *slot =
        static_cast<std::byte *>(pinnedBuffers.get()) + thread * kChunkBytes;
    artifact.readChunk(chunk, slot);
    Gpu::Scope threadScope(gpu);
    gpu(&Driver::cuMemcpyHtoDAsync, getAddress(chunk.offset), slot, chunk.size,
        stream.get());
    gpu(&Driver::cuEventRecord, copyEvents[thread].get(), stream.get());
    gpu(&Driver::cuEventSynchronize, copyEvents[thread].get());
  });
}

} // namespace rlx::cuda
