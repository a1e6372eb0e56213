#include "lib/Target/CUDA/Conversion/Ptx.h"

#include "dialects/Kernel/Kernel.h"
#include "lib/Support/Subprocess.h"
#include "lib/Target/LLVM/KernelToLlvm.h"

#include "runtime/Support/Error.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm-c/Target.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace rlx::cuda {
namespace {

/// The emitters have already unrolled and scheduled, and ptxas optimises again.
constexpr const char *kPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

std::unique_ptr<llvm::TargetMachine>
createTargetMachine(const GpuTargetInfo &gpu) {
  static const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(triple, error);
  }();
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, gpu.ptxArchitecture, "+ptx" + std::to_string(gpu.ptxVersion), {},
      std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Default));
}

} // namespace

std::string generatePtx(ModuleOp kernels, const GpuTargetInfo &gpu) {
  llvm::StringMap<std::pair<int64_t, int64_t>> limits;
  for (auto function : kernels.getOps<LLVM::LLVMFuncOp>())
    limits[function.getName()] = {
        kernel::getIntAttribute(function, kernel::kThreads),
        kernel::getIntAttribute(function, kernel::kMinBlocksPerSm)};

  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module =
      codegen::translateToLlvmIr(kernels, context);

  for (const auto &[name, limit] : limits) {
    llvm::Function *function = module->getFunction(name);
    function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function->addFnAttr("nvvm.reqntid", std::to_string(limit.first));
    if (limit.second)
      function->addFnAttr("nvvm.minctasm", std::to_string(limit.second));
    // A warp must reach its collective instructions together.
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction);
          call && call->isInlineAsm()) {
        call->setConvergent();
        if (!cast<llvm::InlineAsm>(call->getCalledOperand())
                 ->hasSideEffects()) {
          call->setDoesNotAccessMemory();
          call->setDoesNotThrow();
          call->addFnAttr(llvm::Attribute::WillReturn);
        }
      }
  }
  return codegen::generateCode(*module, *createTargetMachine(gpu), kPipeline,
                               /*emitsAssembly=*/true);
}

std::string assemblePtx(const std::string &ptxas, const std::string &ptx,
                        const GpuTargetInfo &gpu) {
  TemporaryFile input(ptx), output;
  // A fixed number of threads, because the cubin records it.
  if (auto errorMessage =
          runProgram(ptxas, {"-arch", gpu.name, input.path, "-o", output.path,
                             "--split-compile=4"}))
    fail({.hint = "give another with --ptxas PATH, or --ptxas none"},
         "{} failed for {}: {}", ptxas, gpu.name, *errorMessage);
  return output.read();
}

} // namespace rlx::cuda
