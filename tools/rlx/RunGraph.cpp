// `run --inputs --outputs`: forward passes of a general graph.
#include "runtime/ModelFiles/Safetensors.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Stopwatch.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <algorithm>
#include <fmt/format.h>

namespace rlx::tool {
namespace {

void setTensors(rlx_runner *runner, const MappedFile &file,
                const std::vector<SafeTensor> &tensors) {
  for (const SafeTensor &tensor : tensors) {
    const rlx_tensor descriptor{toC(tensor.name), toC(tensor.type),
                                tensor.shape.data(), tensor.shape.size(),
                                tensor.bytes.size()};
    withErrorFile(file.path(), [&] {
      check(rlx_runner_set(runner, &descriptor, tensor.bytes.data()));
    });
  }
}

} // namespace

void runGraph(const RunOptions &options) {
  Session session(options.session, {options.inputs, options.params},
                  {options.outputs});
  OutputFile file(options.outputs);
  // Invalid files are rejected before the device is opened.
  std::vector<std::pair<std::unique_ptr<MappedFile>, std::vector<SafeTensor>>>
      tensorFiles;
  for (const std::string &path : {options.params, options.inputs})
    if (!path.empty()) {
      auto mapped = std::make_unique<MappedFile>(path);
      std::vector<SafeTensor> tensors = readSafetensors(*mapped);
      tensorFiles.emplace_back(std::move(mapped), std::move(tensors));
    }

  rlx_runner *runner = session.startRunner();
  for (const auto &[mapped, tensors] : tensorFiles)
    setTensors(runner, *mapped, tensors);
  const rlx_artifact_info &info = session.getInfo();
  const std::span outputTensors(info.outputs, info.output_count);
  std::vector<std::vector<std::byte>> values;
  std::vector<SafeTensor> outputs;
  for (const rlx_tensor &tensor : outputTensors)
    outputs.push_back({std::string(fromC(tensor.name)),
                       std::string(fromC(tensor.type)),
                       {tensor.shape, tensor.shape + tensor.rank},
                       values.emplace_back(tensor.bytes)});

  std::vector<double> times;
  for (int32_t forward = 0; forward < options.forwardCount; ++forward) {
    const Stopwatch watch;
    check(rlx_runner_run(runner));
    for (size_t index = 0; index < outputTensors.size(); ++index)
      check(rlx_runner_read(runner, outputTensors[index].name,
                            values[index].data(), values[index].size()));
    times.push_back(watch.seconds());
  }
  writeSafetensors(outputs, file);
  file.commit();

  session.logDevice();
  if (options.session.stats) {
    std::ranges::sort(times);
    logInfo(fmt::format("forwards: {}, median {:.4f} ms, best {:.4f} ms; runs "
                        "of prepare: {}",
                        times.size(), 1e3 * times[times.size() / 2],
                        1e3 * times.front(),
                        rlx_runner_times_prepared(runner)));
  }
  session.finish();
}

} // namespace rlx::tool
