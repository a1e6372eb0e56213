// State shared by the driver's entry points.
#pragma once

#include "test/Support/Emulator/Driver.h"
#include "test/Support/Emulator/Memory.h"
#include "test/Support/Emulator/Parser.h"

#include <chrono>
#include <functional>
#include <optional>

namespace rlx::emulator {

/// Owns objects of one kind, and rejects a handle that is stale or of another
/// kind.
template <typename T>
class Handles {
public:
  Handle add(T value) {
    auto object = std::make_shared<T>(std::move(value));
    objects[object.get()] = object;
    return object.get();
  }

  const std::shared_ptr<T> &operator[](Handle handle) const {
    const auto found = objects.find(handle);
    if (found == objects.end())
      fail(Status::InvalidHandle, "the handle ", handle, " is not valid");
    return found->second;
  }

  void remove(Handle handle) { objects.erase((*this)[handle].get()); }

private:
  std::map<Handle, std::shared_ptr<T>> objects;
};

using Work = std::function<void()>;
using Graph = std::vector<Work>;
using Event = std::optional<std::chrono::steady_clock::time_point>;

struct Stream {
  std::optional<Graph> capture;
  bool isCaptureInvalidated = false;
};

struct Function {
  Handle module;
  const Kernel *kernel;
  std::uint32_t maxSharedBytes = 48 << 10;
};

struct LoadedModule {
  Module module;
  std::map<std::string, Handle> functions;
};

struct Context {
  /// A kernel's fault, which every call returns until the last release.
  Status stickyError = Status::Success;
  Memory memory;
  Handles<LoadedModule> modules;
  Handles<Function> functions;
  Handles<Stream> streams;
  Handles<Graph> graphs;
  Handles<Graph> executables;
  Handles<Event> events;

  /// Runs the work now, or adds it to the stream's capture.
  void submit(Handle stream, Work work);
  /// Submits work that no kernel overlaps, before or after it.
  void submitSerial(Handle stream, Work work);
};

/// Runs an entry point's body under the driver's lock, and reports its failure.
Status catchExceptions(const std::function<void()> &body);
/// The same, for a call that needs a context without a sticky error.
Status withContext(const std::function<void(Context &)> &body);
/// Calls the program's own code from within a body.
void runUnlocked(const Work &work);
/// Fails unless the calling thread has pushed the context.
void requireCurrent();

/// The value of RLX_EMULATOR_`name`.
int readEnvironmentInt(const std::string &name, int defaultValue = 0);
/// Decrements the failure counter RLX_EMULATOR_`name`, and returns whether it
/// was positive.
bool consumeInjectedFailure(const std::string &name);
inline int getArchitecture() { return readEnvironmentInt("SM", 90); }

} // namespace rlx::emulator
