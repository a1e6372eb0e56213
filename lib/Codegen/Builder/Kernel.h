// The builders of a fusion's kernels.
#pragma once

#include "lib/Codegen/Builder/Shapes.h"
#include "lib/Codegen/Builder/Val.h"

#include "runtime/Support/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rlx::codegen {

/// What a dispatch passes for one of a kernel's arguments.
struct Binding {
  enum class Kind : uint8_t { Operand, Result, Buffer, Size };
  Kind kind;
  /// The index of the fusion's operand or result.
  unsigned index = 0;
  plan::BufferKind bufferKind = {};
  std::string name;
  /// The size of a buffer, or the value of a scalar.
  Extent extent;

  bool operator==(const Binding &) const = default;
};

struct KernelLaunch {
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  std::array<Extent, 3> grid;
  std::vector<Binding> bindings;
};

/// A kernel under construction. The first request for a buffer or a size adds
/// an argument for it.
class Kernel {
public:
  Kernel(graph::FusionOp fusion, KernelLaunch &launch)
      : fusion(fusion), launch(launch) {}

  void setGrid(Extent x, Extent y = 1, Extent z = 1);
  /// Limits registers so that `blockCount` blocks fit on one SM; 0 for no
  /// limit.
  void setMinBlocksPerSm(int blockCount);
  /// Sets the block's last threads aside as producers, which `getThreadCount`
  /// then excludes.
  void setProducerThreadCount(int count) { producerThreadCount = count; }
  int getThreadCount() const;
  Val getBlockId(int dimension) const;

  /// The memory of a fusion's argument, looking through reshapes and
  /// `kv_store`.
  Val getOperand(mlir::Value value);
  /// The memory of a yielded value.
  Val getResult(mlir::Value value);
  /// An input or output of the step, by its name in Step.h.
  Val getStepBuffer(std::string_view name);
  /// Scratch memory that the kernels of this fusion share by name.
  Val getScratch(std::string name, Extent bytes);
  /// Zero-initialised memory that persists; all fusions share it by name.
  Val getState(std::string name, Extent bytes);
  /// Allocates shared memory, aligned to 128 bytes.
  Val allocateShared(int64_t bytes);

  Val getSize(Extent extent);
  /// Passes `value` as an argument, so that fusions that differ only in it
  /// share one kernel.
  Val bindConstant(int64_t value);
  /// The memory of the fusion's `index`-th `prefetch` operand.
  Val getPrefetchOperand(unsigned index);
  /// The run-time value of `getRowExtent(tensor)`.
  Val getRowCount(mlir::Value tensor);

  graph::FusionOp fusion;

  /// The statistics of this block's row, from `emitNormStatistics`.
  struct NormStatistics {
    Val inverseRms;
    /// Null for an RMS norm.
    Val mean;
  };
  llvm::DenseMap<mlir::Operation *, NormStatistics> normStatistics;

private:
  Val getOrAddArgument(const Binding &binding);

  KernelLaunch &launch;
  int producerThreadCount = 0;
};

class FusionKernelBuilder {
public:
  explicit FusionKernelBuilder(graph::FusionOp fusion) : op(fusion) {}

  graph::FusionOp getFusion() const { return op; }
  /// The fusion's `config`. Throws `Error` unless it is a `Config`.
  template <typename Config>
  Config getConfig() const {
    if (auto config =
            llvm::dyn_cast_or_null<Config>(getFusion().getConfigAttr()))
      return config;
    fail({.hint = "run select-kernel-configs"}, "a fusion has no {}",
         Config::getMnemonic());
  }

  template <typename Op>
  Op getFirstOp() const {
    return graph::getFirstOp<Op>(op);
  }
  mlir::ValueRange getYieldedValues() const;

  /// Adds a dispatch whose kernel is what `body` builds.
  void addKernel(llvm::StringRef name, int threadCount,
                 llvm::function_ref<void(Kernel &)> body);

  llvm::SmallVector<KernelLaunch, 0> launches;

private:
  graph::FusionOp op;
};

} // namespace rlx::codegen
