// Types and error handling shared by the files that define the C API.
#pragma once

#include "runtime/Client/Handles.h"
#include "runtime/Core/Context.h"
#include "runtime/Support/CurrentException.h"
#include "runtime/Text/Tokenizer.h"

struct rlx_error : rlx::Error {
  explicit rlx_error(const Error &error) : Error(error) {}
};

struct rlx_artifact {
  const rlx::Artifact &file() const {
    if (!baked)
      rlx::fail(
          {.file = path, .hint = "make an artifact from it with `rlxc bake`"},
          "only its vocabulary was read");
    return *baked;
  }

  std::string path;
  /// Empty for a GGUF's vocabulary.
  std::optional<rlx::Artifact> baked;

  std::vector<std::byte> tokenizerTables;
  std::optional<rlx::Tokenizer> tokenizer;
  std::vector<rlx_target> targets;
  std::vector<rlx_tensor> inputs, params, outputs;
  rlx_artifact_info info;
};

struct rlx_model {
  const rlx_artifact *artifact;
  std::unique_ptr<rlx::Device> device;
  std::string name;
  rlx_model_info info;
  rlx::ProcessOwner owner;
};

namespace rlx {

/// In a forked child, the destructor could wait for the parent's threads or
/// call its GPU driver, so the object stays allocated until the child exits.
void freeUnlessInherited(auto *object) {
  if (object && !object->owner.isInherited())
    delete object;
}

/// No exception may reach a C caller.
rlx_error *catchExceptions(const auto &body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception &) {
    return new rlx_error(describeCurrentException());
  }
}

} // namespace rlx
