// Evaluation of a plan's extents, and validation of a plan.
#pragma once

#include "runtime/Format/Plan_generated.h"

#include <array>
#include <compare>
#include <functional>

namespace rlx {

/// A value for each of a plan's symbols.
struct Sizes {
  std::array<int64_t, static_cast<size_t>(fb::Symbol::MAX) + 1> values{};

  int64_t &operator[](fb::Symbol symbol) {
    return values[static_cast<size_t>(symbol)];
  }
  int64_t operator[](fb::Symbol symbol) const {
    return values[static_cast<size_t>(symbol)];
  }
  auto operator<=>(const Sizes &) const = default;
};

/// Above any real size, and low enough that sums of extents cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 42;

/// Saturates at kMaxExtent.
int64_t evaluate(const fb::ExtentT &extent, const Sizes &sizes);

/// The first program whose bounds hold, or null.
const fb::ProgramT *chooseProgram(const fb::PlanT &plan, const Sizes &sizes);

/// Throws `Error` unless every index, extent and name in `plan` can be used.
void checkPlan(const fb::PlanT &plan,
               const std::function<bool(std::string_view)> &hasWeight);

} // namespace rlx
