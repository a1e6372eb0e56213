#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace rlx::emulator {

/// The values of the driver API's CUresult.
enum class Status : int { // NOLINT(performance-enum-size)
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchTimeout = 702,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
};

/// Caught at the driver's entry points, which return its status.
struct Failure : std::runtime_error {
  Failure(Status status, const std::string &message)
      : std::runtime_error(message), status(status) {}
  Status status;
};

template <typename... Parts>
[[noreturn]] void fail(Status status, const Parts &...parts) {
  std::ostringstream message;
  ((message << parts), ...);
  throw Failure(status, message.str());
}

} // namespace rlx::emulator
