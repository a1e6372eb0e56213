#include "runtime/Format/PlanRules.h"

#include "runtime/Support/Error.h"

#include <algorithm>

namespace rlx {
namespace {

/// Far above any GPU's shared memory and any CPU kernel's scratch.
constexpr int32_t kMaxSharedBytes = 256 << 20;

bool isKnown(fb::Symbol symbol) {
  return symbol >= fb::Symbol::MIN && symbol <= fb::Symbol::MAX;
}

bool isIndex(int32_t index, const auto &list) {
  return index >= 0 && static_cast<size_t>(index) < list.size();
}

bool hasValidFactors(const fb::ExtentT &extent) {
  return std::ranges::all_of(extent.factors, [](const fb::Factor &factor) {
    return isKnown(factor.symbol()) && factor.divisor() > 0;
  });
}

bool isSize(const std::unique_ptr<fb::ExtentT> &extent) {
  return extent && extent->scale >= 0 && hasValidFactors(*extent);
}

void checkDispatch(const fb::PlanT &plan, const fb::DispatchT &dispatch) {
  if (!isIndex(dispatch.kernel, plan.kernels))
    fail("dispatch '{}' names no kernel", dispatch.label);
  if (dispatch.grid.size() != 3 || !std::ranges::all_of(dispatch.grid, isSize))
    fail("dispatch '{}' needs a grid of three sizes", dispatch.label);
  for (const auto &argument : dispatch.arguments)
    if ((argument->scalar ? !hasValidFactors(*argument->scalar)
                          : !isIndex(argument->buffer, plan.buffers)) ||
        (argument->used_bytes && !isSize(argument->used_bytes)))
      fail("dispatch '{}' has an invalid argument", dispatch.label);
}

} // namespace

int64_t evaluate(const fb::ExtentT &extent, const Sizes &sizes) {
  // A double is exact up to kMaxExtent.
  auto saturate = [](double value) {
    return std::clamp<double>(value, -kMaxExtent, kMaxExtent);
  };
  double value = saturate(extent.scale);
  for (const fb::Factor &factor : extent.factors) {
    int64_t count =
        (sizes[factor.symbol()] + factor.divisor() - 1) / factor.divisor();
    value = saturate(value * count);
  }
  return static_cast<int64_t>(value);
}

const fb::ProgramT *chooseProgram(const fb::PlanT &plan, const Sizes &sizes) {
  for (const auto &program : plan.programs)
    if (std::ranges::all_of(program->bounds, [&](const fb::Bound &bound) {
          return sizes[bound.symbol()] <= bound.most();
        }))
      return program.get();
  return nullptr;
}

void checkPlan(const fb::PlanT &plan,
               const std::function<bool(std::string_view)> &hasWeight) {
  for (const auto &kernel : plan.kernels)
    if (kernel->threads < 1 || kernel->entry < 0 || kernel->shared_bytes < 0 ||
        kernel->shared_bytes > kMaxSharedBytes)
      fail("kernel '{}' has an invalid size", kernel->name);
  for (const auto &buffer : plan.buffers) {
    if (buffer->kind < fb::BufferKind::MIN ||
        buffer->kind > fb::BufferKind::MAX)
      fail("buffer '{}' is of an unknown kind", buffer->name);
    if (buffer->kind != fb::BufferKind::Weight && !isSize(buffer->bytes))
      fail("buffer '{}' has an invalid size", buffer->name);
    if (buffer->kind == fb::BufferKind::Weight && !hasWeight(buffer->name))
      fail("there is no weight '{}'", buffer->name);
  }
  if (plan.window < 0 || plan.tile_tokens < 0)
    fail("its window or its tile size is negative");
  if (plan.programs.empty())
    fail("it has no program");
  for (const auto &program : plan.programs) {
    for (const fb::Bound &bound : program->bounds)
      if (!isKnown(bound.symbol()) || bound.most() < 0)
        fail("program '{}' has an invalid bound", program->name);
    for (const auto &dispatch : program->dispatches)
      checkDispatch(plan, *dispatch);
  }
  if (plan.prepare)
    for (const auto &dispatch : plan.prepare->dispatches)
      checkDispatch(plan, *dispatch);
}

} // namespace rlx
