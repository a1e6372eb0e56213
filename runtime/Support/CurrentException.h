#pragma once

#include "runtime/Support/Error.h"

namespace rlx {

/// The `std::exception` that is being handled, as an `Error`.
inline Error describeCurrentException() {
  try {
    throw;
  } catch (const Error &error) {
    return error;
  } catch (const std::bad_alloc &) {
    return {{ErrorCode::ResourceExhausted}, "out of memory"};
  } catch (const std::exception &error) {
    return {{ErrorCode::SystemFailure}, error.what()};
  }
}

} // namespace rlx
