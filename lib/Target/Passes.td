// The passes that lower a module of kernels for one back end.
include "mlir/Pass/PassBase.td"

class LlvmConversionPass<string flag> : Pass<flag, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
      "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect", "::mlir::ub::UBDialect",
      "::mlir::vector::VectorDialect"];
}

def ConvertKernelToNvvm : LlvmConversionPass<"convert-kernel-to-nvvm"> {
  let summary = "Lower GPU kernels to the LLVM dialect, NVVM intrinsics and inline PTX";
  let description = [{
    Each op of the kernel dialect becomes the PTX instruction that it is named
    after. `kernel.shared` becomes one external array in shared memory.
  }];
  let options = [Option<"hasDependentLaunch", "dependent-launch", "bool", "true",
                        "Whether the GPU has programmatic dependent launch">];
}

def ConvertKernelToLlvm : LlvmConversionPass<"convert-kernel-to-llvm"> {
  let summary = "Lower CPU kernels to the LLVM dialect";
  let description = [{
    Gives each kernel the runtime's calling convention, outlines the loops that
    kernels share, and expands dot products, table lookups and `exp2` for the
    instruction set.
  }];
  let options = [Option<"isaName", "isa", "std::string", "\"x86-64-v3\"",
                        "The CPU variant">];
}

def LegaliseForMetal : Pass<"legalise-for-metal", "::mlir::ModuleOp"> {
  let summary = "Rewrite kernels with the ops and types that MSL has";
  let description = [{
    Splits wide vectors and unaligned accesses, expands bf16 and `kernel.permute`,
    and removes prefetches. The MSL printer then decides nothing.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
      "::mlir::vector::VectorDialect"];
}

def PrintMsl : Pass<"print-msl", "::mlir::ModuleOp"> {
  let summary = "Check legal kernels against Metal's limits, and print their MSL";
  let description = [{ It writes to standard output, and leaves the IR unchanged. }];
}
