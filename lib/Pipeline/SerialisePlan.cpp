#include "lib/Pipeline/SerialisePlan.h"

#include "dialects/Plan/Plan.h"
#include "dialects/Rlx/Rlx.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

using namespace mlir;

namespace rlx {
namespace {

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

std::unique_ptr<fb::ExtentT> serialise(plan::ExtentAttr attribute) {
  plan::Extent extent = attribute.getValue();
  auto result = std::make_unique<fb::ExtentT>();
  result->scale = extent.scale;
  for (auto [symbol, divisor] : extent.factors)
    result->factors.emplace_back(symbol, divisor);
  return result;
}

class Serialiser {
public:
  void addKernel(func::FuncOp function, int64_t entryOffset) {
    kernels[function.getName()] = plan.kernels.size();
    fb::KernelT &kernel = append(plan.kernels);
    kernel.name = function.getName();
    kernel.entry = entryOffset;
    kernel.threads = kernel::getIntAttribute(function, kernel::kThreads);
    kernel.shared_bytes =
        kernel::getIntAttribute(function, kernel::kSharedBytes);
  }

  void addProgram(plan::ProgramOp op) {
    fb::ProgramT &program =
        op.getName() == graph::kPrepare
            ? *(plan.prepare = std::make_unique<fb::ProgramT>())
            : append(plan.programs);
    program.name = op.getName();
    for (NamedAttribute bound : op.getBounds())
      program.bounds.emplace_back(bound.getName() ==
                                          stringifyDim(graph::Dim::Tokens)
                                      ? fb::Symbol::Tokens
                                      : fb::Symbol::Outputs,
                                  cast<IntegerAttr>(bound.getValue()).getInt());
    for (auto buffer : op.getOps<plan::BufferOp>())
      addBuffer(buffer);
    for (auto dispatch : op.getOps<plan::DispatchOp>())
      serialiseInto(append(program.dispatches), dispatch);
  }

  fb::PlanT plan;

private:
  void addBuffer(plan::BufferOp op) {
    static_assert(static_cast<int>(plan::BufferKind::Scratch) ==
                  static_cast<int>(fb::BufferKind::Scratch));
    auto kind = static_cast<fb::BufferKind>(op.getKind());
    int index = plan.buffers.size();
    if (kind != fb::BufferKind::Scratch)
      index =
          namedBuffers.try_emplace({kind, op.getName()}, index).first->second;
    buffers[op] = index;
    if (index < std::ssize(plan.buffers))
      return;
    fb::BufferT &buffer = append(plan.buffers);
    buffer.kind = kind;
    buffer.name = op.getName();
    if (kind != fb::BufferKind::Weight)
      buffer.bytes = serialise(op.getBytes());
  }

  void serialiseInto(fb::DispatchT &dispatch, plan::DispatchOp op) {
    dispatch.kernel = kernels.at(op.getKernel());
    dispatch.label = op.getLabel();
    dispatch.wave = op.getConcurrencyGroup().value_or(0);
    for (plan::ExtentAttr extent : {op.getX(), op.getY(), op.getZ()})
      dispatch.grid.push_back(serialise(extent));
    for (Value value : op.getArguments()) {
      fb::ArgumentT &argument = append(dispatch.arguments);
      if (auto size = value.getDefiningOp<plan::SizeOp>())
        argument.scalar = serialise(size.getExtent());
      else
        argument.buffer = buffers.at(value);
    }
    if (auto usedBytes = op.getUsedBytesAttr())
      for (auto [argument, size] : llvm::zip(dispatch.arguments, usedBytes))
        if (auto extent = dyn_cast<plan::ExtentAttr>(size))
          argument->used_bytes = serialise(extent);
  }

  llvm::StringMap<int> kernels;
  llvm::DenseMap<Value, int> buffers;
  std::map<std::pair<fb::BufferKind, StringRef>, int> namedBuffers;
};

} // namespace

fb::PlanT serialisePlan(ModuleOp module,
                        const llvm::StringMap<int64_t> &entryOffsets) {
  Serialiser serialiser;
  for (auto function : module.getOps<func::FuncOp>())
    serialiser.addKernel(function, entryOffsets.lookup(function.getName()));
  for (auto program : module.getOps<plan::ProgramOp>())
    serialiser.addProgram(program);
  if (auto window = module->getAttrOfType<IntegerAttr>(plan::kWindow))
    serialiser.plan.window = window.getInt();
  if (auto count = module->getAttrOfType<IntegerAttr>(plan::kTileTokens))
    serialiser.plan.tile_tokens = count.getInt();
  serialiser.plan.dependent_launch = module->hasAttr(plan::kDependentLaunch);
  return std::move(serialiser.plan);
}

} // namespace rlx
