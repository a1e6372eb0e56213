// The part of lowering and code generation that the LLVM targets share.
#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <memory>

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir {
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace rlx::codegen {

struct LlvmLowering {
  unsigned globalSpace = 0;
  unsigned sharedSpace = 0;
  /// Ops of the math dialect to expand into polynomials: "log", "exp2".
  llvm::SmallVector<llvm::StringRef> expandedMath;
  /// Adds patterns for the kernel ops other than `offset`, `load` and `store`.
  /// With a benefit above 1 they also replace shared ones.
  llvm::function_ref<void(mlir::LLVMTypeConverter &, mlir::RewritePatternSet &)>
      addPatterns;
};

/// Adds the dialects that kernels and their lowering use.
void registerKernelDialects(mlir::DialectRegistry &registry);

/// Rewrites `kernels` in the LLVM dialect.
mlir::LogicalResult convertToLlvmDialect(mlir::ModuleOp kernels,
                                         const LlvmLowering &lowering);

/// Translates the result of that to LLVM IR. Throws `Error`.
std::unique_ptr<llvm::Module> translateToLlvmIr(mlir::ModuleOp kernels,
                                                llvm::LLVMContext &context);

/// Runs a pipeline in `opt`'s syntax, then returns the object file or the
/// assembly.
std::string generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                         const char *pipeline, bool emitsAssembly);

} // namespace rlx::codegen
