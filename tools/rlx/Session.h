#pragma once

#include "rlx/engine.h"
#include "runtime/Client/Handles.h"
#include "tools/rlx/Commands.h"
#include "tools/rlx/Profile.h"
#include "tools/rlx/Routes.h"

#include <memory>
#include <span>

namespace rlx::tool {

using namespace api;

struct Message {
  std::string role;
  std::string content;
};

/// An open artifact and, once started, its model and one context, engine or
/// runner.
class Session {
public:
  /// `inputs` and `outputs` are the command's files that `options` does not
  /// name. Throws if an output would overwrite an input or another output.
  explicit Session(SessionOptions options,
                   std::vector<std::filesystem::path> inputs = {},
                   std::vector<std::filesystem::path> outputs = {});

  const std::string &path() const { return options.artifact; }
  const rlx_artifact *artifact() const { return artifactHandle.get(); }
  const rlx_artifact_info &getInfo() const {
    return *rlx_artifact_describe(artifactHandle.get());
  }
  std::vector<int32_t> tokenize(std::string_view text, uint32_t flags) const;
  /// The prompt for the reply that follows `messages`. Never empty.
  std::vector<int32_t> tokenize(const std::vector<Message> &messages) const;

  /// Loads the model, logs the device, and creates the context.
  void start(rlx_context_options requestedOptions);
  /// The same with an engine. It sets `size` itself.
  void startEngine(rlx_engine_options requestedOptions);
  /// The sizes that such an engine would have now.
  rlx_engine_statistics probeEngine(rlx_engine_options requestedOptions);
  /// Does nothing if the model is loaded.
  void loadModel();
  /// Starts a general graph, and logs nothing until `logDevice`.
  rlx_runner *startRunner();
  void logDevice() const;
  rlx_context *context() const { return contextHandle.get(); }
  rlx_engine *engine() const { return engineHandle.get(); }
  rlx_engine_statistics getEngineStatistics() const;
  const rlx_model_info &getModelInfo() const {
    return *rlx_model_describe(model.get());
  }
  /// Null unless profiling.
  Profile *getProfile() const { return profile.get(); }

  /// Without a seed in `overrides`, it takes a random one.
  rlx_sampling resolveSampling(const SamplingOptions &overrides) const;
  void setSampling(int32_t sequence, const SamplingOptions &overrides) const;
  /// Appends to sequence 0, and returns the sampled token if `want` asks for
  /// logits.
  int32_t feed(std::span<const int32_t> tokens, rlx_want want,
               float *logits = nullptr) const;

  /// Reports what --check-routes, --stats, --profile and --trace ask for.
  void finish() const;

private:
  /// Loads the model, and sets the profiling fields of `requestedOptions`.
  void loadModel(rlx_context_options &requestedOptions);
  void logStart(double loadSeconds, double totalSeconds) const;

  SessionOptions options;
  Handle<rlx_artifact> artifactHandle;
  std::unique_ptr<Profile> profile;
  std::unique_ptr<RouteChecker> routeChecker;
  Handle<rlx_model> model{nullptr, rlx_model_free};
  Handle<rlx_context> contextHandle{nullptr, rlx_context_free};
  Handle<rlx_engine> engineHandle{nullptr, rlx_engine_free};
  Handle<rlx_runner> runner{nullptr, rlx_runner_free};
};

} // namespace rlx::tool
