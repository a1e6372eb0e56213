// RAII handles and exceptions over the C API, for the tools and the server.
#pragma once

#include "rlx/inspect.h"
#include "runtime/Support/Error.h"

#include <exception>
#include <functional>
#include <memory>
#include <vector>

namespace rlx::api {

inline rlx_string toC(std::string_view text) {
  return {text.data(), text.size()};
}
inline std::string_view fromC(rlx_string text) {
  return {text.data, text.size};
}

template <typename Object>
using Handle = std::unique_ptr<Object, void (*)(Object *)>;

static_assert(int(ErrorCode::InvalidInput) == RLX_CODE_INVALID_INPUT &&
              int(ErrorCode::SystemFailure) == RLX_CODE_SYSTEM_FAILURE &&
              int(ErrorCode::ResourceExhausted) ==
                  RLX_CODE_RESOURCE_EXHAUSTED &&
              int(ErrorCode::DeviceUnavailable) ==
                  RLX_CODE_DEVICE_UNAVAILABLE &&
              int(ErrorCode::ContextFull) == RLX_CODE_CONTEXT_FULL);

/// Frees `error` and rethrows it with all its fields. Does nothing for null.
inline void check(rlx_error *error) {
  if (const Handle<rlx_error> owned{error, rlx_error_free})
    throwError({static_cast<ErrorCode>(rlx_error_code(error)),
                fromC(rlx_error_file(error)),
                std::string(fromC(rlx_error_hint(error)))},
               std::string(fromC(rlx_error_cause(error))));
}

/// Owns the object from `create(arguments..., &object)`.
template <typename Object>
Handle<Object> createHandle(auto create, void (*destroy)(Object *),
                            auto... arguments) {
  Object *object = nullptr;
  check(create(arguments..., &object));
  return {object, destroy};
}

inline Handle<rlx_artifact> openArtifact(std::string_view path) {
  return createHandle(rlx_artifact_open, rlx_artifact_free, toC(path));
}

/// Calls `write` with each piece that `produce(arguments..., sink)` outputs.
void streamToCallback(const std::function<void(std::string_view)> &write,
                      auto produce, auto... arguments) {
  std::exception_ptr failure;
  auto forwardPiece = [&](rlx_string piece) noexcept {
    try {
      if (!failure)
        write(fromC(piece));
    } catch (...) {
      failure = std::current_exception();
    }
  };
  check(produce(arguments..., {[](void *user, rlx_string piece) {
                                 (*static_cast<decltype(forwardPiece) *>(user))(
                                     piece);
                               },
                               &forwardPiece}));
  if (failure)
    std::rethrow_exception(failure);
}

std::string collectText(auto produce, auto... arguments) {
  std::string text;
  streamToCallback([&](std::string_view piece) { text += piece; }, produce,
                   arguments...);
  return text;
}

/// The tokens of `tokenize(artifact, text, flags..., tokens, capacity,
/// &count)`.
std::vector<int32_t> collectTokens(auto tokenize, const rlx_artifact *artifact,
                                   std::string_view text, auto... flags) {
  // An estimate; `tokenize` returns the required count.
  size_t count = text.size() + 256;
  std::vector<int32_t> tokens;
  do {
    tokens.resize(count);
    check(tokenize(artifact, toC(text), flags..., tokens.data(), tokens.size(),
                   &count));
  } while (count > tokens.size());
  tokens.resize(count);
  return tokens;
}

} // namespace rlx::api
