// Apple reports most of these only when a Mac creates the pipeline.
#include "lib/Codegen/Builder/Val.h"
#include "lib/Target/Metal/Msl.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rlx::metal {
namespace {

std::string findOpViolation(Operation *op) {
  for (TypeRange types :
       {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (getTypeName(type).empty())
        return formatv("has a value of type {0}, which MSL lacks", type);
  if (!canPrint(op))
    return formatv("uses {0}, for which MSL has no form", op->getName());
  if (!isa<kernel::LoadOp, kernel::StoreOp>(op))
    return {};
  auto load = dyn_cast<kernel::LoadOp>(op);
  if (load && load.getAccess() == kernel::Access::Coherent)
    return "reads what another block wrote, which needs a second dispatch";
  int size =
      codegen::getByteSize(load ? load.getType() : op->getOperand(0).getType());
  int alignment =
      load ? load.getAlignment() : cast<kernel::StoreOp>(op).getAlignment();
  if (alignment < size)
    return formatv("moves {0} bytes aligned to {1}", size, alignment);
  return {};
}

} // namespace

std::string findViolation(func::FuncOp kernel) {
  int64_t threadCount = kernel::getIntAttribute(kernel, kernel::kThreads);
  if (threadCount < 1 || threadCount > kMaxThreadCount || threadCount % 32 != 0)
    return formatv("has {0} threads, not a multiple of 32 up to {1}",
                   threadCount, kMaxThreadCount);
  if (int64_t bytes = kernel::getIntAttribute(kernel, kernel::kSharedBytes);
      bytes > kMaxSharedBytes)
    return formatv("needs {0} bytes of threadgroup memory, and Metal has {1}",
                   bytes, kMaxSharedBytes);
  if (kernel.getNumArguments() > kMaxArgumentCount)
    return formatv("has {0} arguments, and Metal has {1} slots",
                   kernel.getNumArguments(), kMaxArgumentCount);
  auto buffer =
      kernel::BufferType::get(kernel.getContext(), kernel::Space::Global);
  for (Type type : kernel.getArgumentTypes())
    if (type != buffer && !type.isInteger(32))
      return formatv("has an argument of type {0}", type);
  std::string violation;
  kernel.getBody().walk([&](Operation *op) {
    violation = findOpViolation(op);
    return violation.empty() ? WalkResult::advance() : WalkResult::interrupt();
  });
  return violation;
}

} // namespace rlx::metal
