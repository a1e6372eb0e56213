#include "lib/Target/CPU/NativeCode.h"

#include "lib/Target/CPU/Subroutines.h"
#include "lib/Target/LLVM/KernelToLlvm.h"

#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

namespace rlx::cpu {

/// The emitters have already unrolled and vectorised. Reassociation would undo
/// their order of operations, which is what keeps accumulators in registers.
constexpr const char *kPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm,indvars),early-cse,simplifycfg,adce)";

static std::unique_ptr<llvm::TargetMachine>
createTargetMachine(const Isa &isa) {
  static std::once_flag once;
  std::call_once(once, [] {
    for (auto initialize :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target,
          LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
          LLVMInitializeX86AsmParser, LLVMInitializeAArch64TargetInfo,
          LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
          LLVMInitializeAArch64AsmPrinter, LLVMInitializeAArch64AsmParser})
      initialize();
  });
  llvm::Triple triple(isa.triple);
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, isa.processor, isa.features, {},
                                llvm::Reloc::PIC_));
}

Blob generateNativeCode(mlir::ModuleOp kernels, const Isa &isa) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      codegen::translateToLlvmIr(kernels, context);
  for (llvm::Function &function : *module) {
    function.setDoesNotThrow();
    if (function.getName().starts_with(kSubroutinePrefix))
      function.setLinkage(llvm::Function::InternalLinkage);
  }
  return linkObject(codegen::generateCode(*module, *createTargetMachine(isa),
                                          kPipeline, /*emitsAssembly=*/false));
}

} // namespace rlx::cpu
