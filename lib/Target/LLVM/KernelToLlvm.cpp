#include "lib/Target/LLVM/KernelToLlvm.h"

#include "dialects/Kernel/Kernel.h"
#include "runtime/Support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace rlx::codegen {
namespace {

struct LowerOffset : ConvertOpToLLVMPattern<kernel::OffsetOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;
  LogicalResult
  matchAndRewrite(kernel::OffsetOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::GEPOp>(
        op, adaptor.getBuffer().getType(), rewriter.getI8Type(),
        adaptor.getBuffer(), adaptor.getBytes());
    return success();
  }
};

struct LowerLoad : ConvertOpToLLVMPattern<kernel::LoadOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;
  LogicalResult
  matchAndRewrite(kernel::LoadOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::LoadOp>(
        op, typeConverter->convertType(op.getType()), adaptor.getBuffer(),
        op.getAlignment());
    return success();
  }
};

struct LowerStore : ConvertOpToLLVMPattern<kernel::StoreOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;
  LogicalResult
  matchAndRewrite(kernel::StoreOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::StoreOp>(
        op, adaptor.getValue(), adaptor.getBuffer(), op.getAlignment());
    return success();
  }
};

} // namespace

void registerKernelDialects(DialectRegistry &registry) {
  registry
      .insert<arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
              kernel::KernelDialect, LLVM::LLVMDialect, math::MathDialect,
              scf::SCFDialect, ub::UBDialect, vector::VectorDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

LogicalResult convertToLlvmDialect(ModuleOp kernels,
                                   const LlvmLowering &lowering) {
  MLIRContext *context = kernels.getContext();
  RewritePatternSet expansions(context);
  populateMathPolynomialApproximationPatterns(expansions, [&](StringRef name) {
    return name.consume_front("math.") &&
           (llvm::is_contained({"tanh", "atan"}, name) ||
            llvm::is_contained(lowering.expandedMath, name));
  });
  walkAndApplyPatterns(kernels, std::move(expansions));

  LLVMTypeConverter types(context);
  types.addConversion([&](kernel::BufferType buffer) {
    return LLVM::LLVMPointerType::get(context,
                                      buffer.getSpace() == kernel::Space::Shared
                                          ? lowering.sharedSpace
                                          : lowering.globalSpace);
  });
  RewritePatternSet patterns(context);
  patterns.add<LowerOffset, LowerLoad, LowerStore>(types);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  lowering.addPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  target.markUnknownOpDynamicallyLegal([](Operation *op) {
    return op->getName().getDialectNamespace() == "nvvm";
  });
  ConversionConfig config;
  config.allowPatternRollback = false;
  return applyFullConversion(kernels, target, std::move(patterns), config);
}

std::unique_ptr<llvm::Module> translateToLlvmIr(ModuleOp kernels,
                                                llvm::LLVMContext &context) {
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(kernels, context, "kernels");
  if (!module)
    fail({.hint = "please report this as a bug"},
         "a kernel does not translate to LLVM IR");
  return module;
}

std::string generateCode(llvm::Module &module, llvm::TargetMachine &machine,
                         const char *pipeline, bool emitsAssembly) {
  module.setDataLayout(machine.createDataLayout());
  module.setTargetTriple(machine.getTargetTriple());
  // The C interface avoids including PassBuilder.h, which takes 30 s to parse.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  llvm::cantFail(llvm::unwrap(LLVMRunPasses(
      llvm::wrap(&module), pipeline,
      reinterpret_cast<LLVMTargetMachineRef>(&machine), options)));
  LLVMDisposePassBuilderOptions(options);

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  {
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, stream, nullptr,
                                emitsAssembly
                                    ? llvm::CodeGenFileType::AssemblyFile
                                    : llvm::CodeGenFileType::ObjectFile);
    passes.run(module);
  }
  return std::string(code);
}

} // namespace rlx::codegen
