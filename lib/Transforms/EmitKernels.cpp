// Layers repeat, so an emitter runs once for each distinct fusion, and equal
// kernels are kept once.
#include "lib/Codegen/GatedDelta/GatedDelta.h"
#include "lib/Codegen/Matmul/EpilogueGroup.h"
#include "lib/Transforms/Passes.h"
#include "lib/Transforms/UsedBytes.h"
#include "runtime/Format/Container.h"
#include "runtime/Format/Signature.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

#include <deque>

using namespace mlir;
using namespace rlx::graph;
using rlx::codegen::Binding;
using rlx::plan::BufferKind;
using rlx::plan::Extent;

namespace rlx::transforms {
namespace {

bool haveSameBody(Region &a, Region &b) {
  return OperationEquivalence::isRegionEquivalentTo(
      &a, &b, OperationEquivalence::IgnoreLocations);
}

/// Emitters depend on these bounds, and on nothing else of a fusion's program.
SmallVector<int64_t> getRowBounds(FusionOp fusion) {
  SmallVector<int64_t> bounds;
  for (Value value :
       llvm::concat<Value>(fusion.getInputs(), fusion.getResults()))
    if (isa<RankedTensorType>(value.getType()) && getDynamicDim(value))
      bounds.push_back(codegen::getMaxRowCount(value));
  return bounds;
}

bool haveSameKernels(FusionOp a, FusionOp b) {
  return a.getKind() == b.getKind() && a.getConfig() == b.getConfig() &&
         getRowBounds(a) == getRowBounds(b) &&
         haveSameBody(a.getRegion(), b.getRegion()) &&
         llvm::equal(a.getOperands(), b.getOperands(), [](Value x, Value y) {
           WeightOp weightA = findWeight(x), weightB = findWeight(y);
           if (!weightA || !weightB)
             return !weightA && !weightB;
           return weightA.getType() == weightB.getType() &&
                  weightA.getEncodingAttr() == weightB.getEncodingAttr() &&
                  weightA.getPanels() == weightB.getPanels();
         });
}

/// For profiles: the fusion's first weight matrix, or its kind.
StringRef getLabel(FusionOp fusion) {
  StringRef label = stringifyFusionKind(fusion.getKind());
  if (fusion.getKind() != FusionKind::MatMul)
    return label;
  for (Value input : llvm::reverse(fusion.getInputs()))
    if (WeightOp weight = findWeight(input); weight && weight.getPanels())
      label = weight.getName();
  return label;
}

DictionaryAttr createReceipt(FusionOp fusion) {
  Builder b(fusion.getContext());
  StringAttr kind = b.getStringAttr(stringifyFusionKind(fusion.getKind()));
  Attribute route = kind, reason = b.getStringAttr("");
  SmallVector<Attribute> matmuls;
  for (auto matmul : fusion.getOps<WeightMatMul>()) {
    ArrayRef<int64_t> shape = getShape(matmul.getWeight());
    matmuls.push_back(b.getDictionaryAttr(
        {{"encoding",
          b.getStringAttr(findWeight(matmul.getWeight()).getEncoding().name)},
         {"k", b.getI64IntegerAttr(shape[1])},
         {"n", b.getI64IntegerAttr(shape[0])}}));
    route = b.getStringAttr(stringifyRoute(*matmul.getRoute()));
    reason = b.getStringAttr(matmul.getRouteReason().value_or(""));
  }
  return b.getDictionaryAttr(
      {{"op", kind},
       {"route", route},
       {"reason", reason},
       {"tuned", b.getBoolAttr(fusion.getKind() != FusionKind::Loop)},
       {"products", b.getArrayAttr(matmuls)}});
}

uint64_t computeHash(func::FuncOp kernel) {
  std::string bytecode;
  llvm::raw_string_ostream stream(bytecode);
  if (failed(writeBytecodeToFile(kernel, stream)))
    llvm_unreachable("the current bytecode version can hold any op");
  return computeChecksum(std::as_bytes(std::span(bytecode)));
}

class KernelTable {
public:
  struct Emitted {
    codegen::FusionKernelBuilder kernels;
    SmallVector<StringAttr> names;
  };

  KernelTable(ModuleOp module, const Backend &backend)
      : builder(OpBuilder::atBlockBegin(module.getBody())), backend(backend) {}

  const Emitted &getOrEmit(FusionOp fusion) {
    for (const Emitted &existing : emittedFusions)
      if (haveSameKernels(existing.kernels.getFusion(), fusion))
        return existing;
    Emitted &emitted = emittedFusions.emplace_back(
        Emitted{codegen::FusionKernelBuilder(fusion)});
    backend.emitKernels(emitted.kernels);
    for (codegen::KernelLaunch &launch : emitted.kernels.launches)
      emitted.names.push_back(addKernel(std::move(launch.function)));
    return emitted;
  }

private:
  StringAttr addKernel(OwningOpRef<func::FuncOp> kernel) {
    IRRewriter rewriter(kernel->getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, *kernel);
    auto &variants = kernelsByName[kernel->getName()];
    const DictionaryAttr attributes = (*kernel)->getDiscardableAttrDictionary();
    for (auto &[other, otherAttributes] : variants)
      if (otherAttributes == attributes &&
          haveSameBody(other.getBody(), kernel->getBody()))
        return other.getNameAttr();
    // Before the name gets its suffix, so that equal code has one hash.
    (*kernel)->setAttr(kernel::kHash,
                       builder.getI64IntegerAttr(computeHash(*kernel)));
    kernel->setName((kernel->getName() + "_" + Twine(variants.size())).str());
    variants.emplace_back(kernel.release(), attributes);
    builder.insert(variants.back().first);
    return variants.back().first.getNameAttr();
  }

  OpBuilder builder;
  const Backend &backend;
  std::deque<Emitted> emittedFusions;
  llvm::StringMap<SmallVector<std::pair<func::FuncOp, DictionaryAttr>>>
      kernelsByName;
};

class ProgramBuilder {
public:
  ProgramBuilder(func::FuncOp function, KernelTable &kernelTable,
                 const Backend &backend)
      : builder(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(),
                                                 function->getBlock())),
        kernelTable(kernelTable), backend(backend) {
    auto bounds = function->getAttrOfType<DictionaryAttr>(kBounds);
    auto program = plan::ProgramOp::create(
        builder, function.getName(),
        bounds ? bounds : builder.getDictionaryAttr({}));
    builder.createBlock(&program.getRegion());
  }

  void addDispatches(FusionOp fusion) {
    const auto &[kernels, names] = kernelTable.getOrEmit(fusion);
    for (auto [launch, name] : llvm::zip(kernels.launches, names)) {
      auto dispatch = plan::DispatchOp::create(
          builder, getLabel(fusion), name, toAttribute(launch.grid[0]),
          toAttribute(launch.grid[1]), toAttribute(launch.grid[2]),
          llvm::map_to_vector(launch.bindings,
                              [&](const Binding &binding) {
                                return createArgument(fusion, binding);
                              }),
          /*used_bytes=*/nullptr, /*concurrency_group=*/nullptr,
          createReceipt(fusion));
      setUsedBytes(dispatch, fusion, launch.bindings, kernels.launches);
    }
    temporaries.clear();
  }

private:
  plan::ExtentAttr toAttribute(const Extent &extent) {
    return builder.getAttr<plan::ExtentAttr>(extent);
  }

  void setUsedBytes(plan::DispatchOp dispatch, FusionOp fusion,
                    ArrayRef<Binding> bindings,
                    ArrayRef<codegen::KernelLaunch> launches) {
    auto sizes =
        llvm::map_to_vector(bindings, [&](const Binding &binding) -> Attribute {
          auto hasBinding = [&](const codegen::KernelLaunch &launch) {
            return llvm::is_contained(launch.bindings, binding);
          };
          // A prefetched weight counts for the dispatch that multiplies by it.
          if (binding.kind == Binding::Kind::Operand &&
              binding.index >= fusion.getInputs().size())
            return toAttribute(0);
          if (binding.kind == Binding::Kind::Operand)
            if (auto bytes =
                    getUsedBytes(fusion.getBody()->getArgument(binding.index),
                                 llvm::count_if(launches, hasBinding)))
              return toAttribute(*bytes);
          return builder.getUnitAttr();
        });
    if (llvm::any_of(sizes, llvm::IsaPred<plan::ExtentAttr>))
      dispatch.setUsedBytesAttr(builder.getArrayAttr(sizes));
  }

  Value getBuffer(BufferKind kind, StringRef name, const Extent &bytes) {
    if (kind == BufferKind::Scratch)
      return plan::BufferOp::create(builder, kind, "", toAttribute(bytes));
    Value &value = namedBuffers[{kind, name.str()}];
    if (!value)
      value = plan::BufferOp::create(builder, kind, name, toAttribute(bytes));
    return value;
  }

  Value createArgument(FusionOp fusion, const Binding &binding) {
    switch (binding.kind) {
    case Binding::Kind::Operand:
      return getMemory(fusion->getOperand(binding.index));
    case Binding::Kind::Result:
      return getMemory(fusion.getResult(binding.index));
    case Binding::Kind::Size:
      return plan::SizeOp::create(builder, toAttribute(binding.extent));
    case Binding::Kind::Buffer:
      break;
    }
    if (binding.bufferKind != BufferKind::Scratch)
      return getBuffer(binding.bufferKind, binding.name, binding.extent);
    Value &value = temporaries[binding.name];
    return value ? value
                 : value = getBuffer(BufferKind::Scratch, "", binding.extent);
  }

  Value getMemory(Value value) {
    if (!memory.contains(value)) {
      Value created = createMemory(value);
      memory[value] = created;
    }
    return memory[value];
  }

  Extent getStateBytes(Type type) const {
    if (auto cache = dyn_cast<KvCacheType>(type))
      return backend.getKvCacheBytes(cache);
    return codegen::GatedDeltaLayout(cast<DeltaStateType>(type)).getBytes();
  }

  Value createMemory(Value value) {
    if (WeightOp weight = findWeight(value))
      return getBuffer(BufferKind::Weight, weight.getName(),
                       codegen::getStoredBytes(weight));
    if (auto input = value.getDefiningOp<InputOp>())
      return getBuffer(BufferKind::Input, input.getName(),
                       codegen::getDenseBytes(value));
    if (auto param = value.getDefiningOp<ParamOp>())
      return getBuffer(BufferKind::State, getParamBufferName(param.getName()),
                       codegen::getDenseBytes(value));
    if (auto global = value.getDefiningOp<GlobalLoadOp>())
      return getBuffer(BufferKind::State, global.getName(),
                       codegen::getDenseBytes(value));
    if (auto state = value.getDefiningOp<StateOp>())
      return getBuffer(BufferKind::State, state.getName(),
                       getStateBytes(state.getType()));
    auto fusion = value.getDefiningOp<FusionOp>();
    Value inner = fusion.getBody()->getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber());
    if (auto store = inner.getDefiningOp<KvStoreOp>())
      return getMemory(fusion.getOperand(
          cast<BlockArgument>(store.getCache()).getArgNumber()));
    if (auto pack = inner.getDefiningOp<PackActivationsOp>())
      return getBuffer(BufferKind::Scratch, "", backend.getPackedBytes(pack));
    if (isa<AssignmentType>(getElementTypeOrSelf(value)))
      return getBuffer(BufferKind::Scratch, "",
                       codegen::Assignments(value).getBytes());
    for (Operation *user : value.getUsers()) {
      if (auto output = dyn_cast<OutputOp>(user))
        return getBuffer(BufferKind::Output, output.getName(),
                         codegen::getDenseBytes(value));
      if (auto global = dyn_cast<GlobalStoreOp>(user))
        return getBuffer(BufferKind::State, global.getName(),
                         codegen::getDenseBytes(value));
    }
    return getBuffer(BufferKind::Scratch, "", codegen::getDenseBytes(value));
  }

  ImplicitLocOpBuilder builder;
  KernelTable &kernelTable;
  const Backend &backend;
  llvm::DenseMap<Value, Value> memory;
  std::map<std::pair<BufferKind, std::string>, Value> namedBuffers;
  std::map<std::string, Value> temporaries;
};

} // namespace

LogicalResult emitKernels(ModuleOp module, const Backend &backend) {
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    for (Operation &op : function.front().without_terminator())
      if (!op.hasTrait<Source>() && !op.hasTrait<Sink>() && !isa<FusionOp>(op))
        return op.emitOpError("must be in a fusion to get a kernel");
  int64_t window = 0;
  module.walk([&](StateOp state) {
    window = std::max(window, state.getType().getWindow());
  });
  if (window > 0)
    module->setAttr(plan::kWindow, Builder(module).getI64IntegerAttr(window));
  if (const int tokenCount = backend.getTileTokenCount())
    module->setAttr(plan::kTileTokens,
                    Builder(module).getI64IntegerAttr(tokenCount));
  if (backend.usesDependentLaunch())
    module->setAttr(plan::kDependentLaunch, UnitAttr::get(module.getContext()));
  KernelTable kernelTable(module, backend);
  for (func::FuncOp function : functions) {
    ProgramBuilder program(function, kernelTable, backend);
    for (FusionOp fusion : function.getOps<FusionOp>())
      program.addDispatches(fusion);
  }
  for (func::FuncOp function : functions)
    function.erase();
  return success();
}

} // namespace rlx::transforms
