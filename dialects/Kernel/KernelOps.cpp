// Verifiers.
#include "dialects/Kernel/Kernel.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace rlx::kernel {
namespace {

LogicalResult verifyAlignment(Operation *op, uint32_t alignment) {
  if (!llvm::isPowerOf2_32(alignment))
    return op->emitOpError("alignment ")
           << alignment << " must be a power of two";
  return success();
}

bool isInteger(MmaType type) {
  return type == MmaType::S8 || type == MmaType::U8;
}

} // namespace

LogicalResult
KernelDialect::verifyOperationAttribute(Operation *op,
                                        NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  if (!llvm::is_contained({kThreads, kSharedBytes, kMinBlocksPerSm, kHash},
                          name))
    return op->emitOpError("has the unknown attribute ") << name;
  if (!isa<FunctionOpInterface>(op) || !isa<IntegerAttr>(attribute.getValue()))
    return op->emitOpError() << name << " must be an integer on a function";
  return success();
}

LogicalResult LoadOp::verify() {
  if (getAccess() != Access::Cached &&
      getBuffer().getType().getSpace() != Space::Global)
    return emitOpError("a ")
           << stringifyAccess(getAccess()) << " load needs global memory";
  return verifyAlignment(*this, getAlignment());
}

LogicalResult StoreOp::verify() {
  return verifyAlignment(*this, getAlignment());
}

LogicalResult LookupOp::verify() {
  if (getShift() != 0 && getShift() != 4)
    return emitOpError("shift ") << getShift() << " must be 0 or 4";
  return success();
}

LogicalResult MmaOp::verify() {
  if (getA().getType().getNumElements() !=
      2 * getB().getType().getNumElements())
    return emitOpError("needs twice as many words of a as of b");
  if (isInteger(getKind()) != getElementTypeOrSelf(getC()).isInteger())
    return emitOpError("accumulates integers in i32 and floats in f32");
  return success();
}

LogicalResult WgmmaOp::verify() {
  const int64_t n = 2 * getC().getType().getNumElements();
  if (isInteger(getKind()))
    return emitOpError("needs floating-point operands");
  if (n % 8 != 0 || n > 256)
    return emitOpError("N=") << n << " must be a multiple of 8 up to 256";
  if (getSwizzle() != 64 && getSwizzle() != 128)
    return emitOpError("swizzle=") << getSwizzle() << " must be 64 or 128";
  if (getTransposeB() && getKind() == MmaType::TF32)
    return emitOpError("transpose_b needs 16-bit operands");
  return success();
}

} // namespace rlx::kernel
