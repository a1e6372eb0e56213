#pragma once

#include "runtime/Support/Error.h"

#include <catch2/catch.hpp>

/// Requires `expression` to throw an `rlx::Error` whose code is `expected`.
#define CHECK_ERROR_CODE(expression, expected)                                 \
  CHECK_THROWS_MATCHES(                                                        \
      expression, rlx::Error,                                                  \
      Catch::Predicate<rlx::Error>([](const rlx::Error &error) {               \
        return error.code == rlx::ErrorCode::expected;                         \
      }))
