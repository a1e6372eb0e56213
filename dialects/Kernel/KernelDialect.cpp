#include "dialects/Kernel/Kernel.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/Kernel/Dialect.cpp.inc"
#include "dialects/Kernel/Enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Kernel/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Kernel/Ops.cpp.inc"

namespace rlx::kernel {

void KernelDialect::initialize() {
  addTypes<BufferType, MatrixType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Kernel/Ops.cpp.inc"
      >();
}

int64_t getIntAttribute(mlir::Operation *function, llvm::StringRef name) {
  auto attribute = function->getAttrOfType<mlir::IntegerAttr>(name);
  return attribute ? attribute.getInt() : 0;
}

} // namespace rlx::kernel
