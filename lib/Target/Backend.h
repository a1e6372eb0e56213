// The interface between the passes and a target.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/Payload.h"
#include "lib/Target/Tuning.h"

#include "mlir/IR/BuiltinOps.h"

namespace rlx::codegen {

struct RouteChoice {
  graph::Route route;
  /// Why this route, for its receipt.
  llvm::StringRef reason;
  /// If set, the kernel reads its input through an `rlx.pack_activations` with
  /// this layout. Otherwise it computes its input itself, in f32.
  mlir::Attribute inputLayout;
  /// For a grouped matmul: the rows of one expert in a tile, and whether the
  /// kernel can sum over a row's experts.
  int groupSize = 1;
  bool canReduceExperts = false;
  /// If set, the input or the source of its view, which must not be fused.
  mlir::Value materialized;
};

/// The paths of external programs. Without one, its output format is omitted.
struct Toolchain {
  std::string ptxas;
  std::string xcrun;
};

struct TargetCode {
  std::vector<Payload> payloads;
  /// For native code: each kernel's offset in it.
  llvm::StringMap<int64_t> entryOffsets;
};

/// The methods are in the order in which the pipeline calls them. They may
/// throw `Error`.
class Backend {
public:
  virtual ~Backend() = default;

  /// Each pair of bounds gets a program. They ascend, and end in `kUnbounded`.
  virtual std::vector<int64_t> getTokenBounds() const = 0;
  virtual std::vector<int64_t> getOutputBounds() const = 0;
  /// Whether it has a kernel for `rlx.sample`.
  virtual bool supportsDeviceSampling() const = 0;

  virtual RouteChoice selectRoute(graph::WeightMatMul matmul) const = 0;

  /// Whether the attention kernel can do the preceding `rlx.kv_store`.
  virtual bool canFuseKvStore(graph::PagedAttentionOp) const { return false; }
  /// Whether it can do the following `rlx.pack_activations`.
  virtual bool canFusePacking(graph::PagedAttentionOp) const { return false; }
  /// Whether the matmul's kernel can compute the statistics of a norm whose
  /// scale cannot be deferred.
  virtual bool canFuseNormStatistics(graph::WeightMatMul) const {
    return false;
  }
  /// Whether the first matmul's kernel should prefetch the second's weight.
  virtual bool shouldPrefetchWeight(graph::WeightMatMul,
                                    graph::WeightMatMul) const {
    return false;
  }

  /// The fusion's `config`, or null if its schedule has no parameters.
  virtual mlir::Attribute selectConfig(graph::FusionOp fusion) const = 0;

  virtual Extent getKvCacheBytes(graph::KvCacheType cache) const = 0;
  virtual Extent getPackedBytes(graph::PackActivationsOp pack) const = 0;
  virtual void emitKernels(FusionKernelBuilder &kernels) const = 0;
  /// The most tokens in an entry of the input `tiles`; 0 if no kernel reads it.
  virtual int getTileTokenCount() const { return 0; }
  /// Whether each kernel waits for its predecessor itself.
  virtual bool usesDependentLaunch() const { return false; }
  /// Whether dispatches run concurrently unless the plan separates them.
  virtual bool needsConcurrencyGroups() const { return false; }

  /// The pass that lowers a module of kernels for `translate`, and its options.
  struct Lowering {
    llvm::StringRef pass;
    std::string options;
  };
  virtual Lowering getLowering() const = 0;
  virtual TargetCode translate(mlir::ModuleOp loweredKernels,
                               const Toolchain &toolchain) const = 0;
};

struct Variant {
  std::string_view backend;
  std::string_view name;
  /// The argument outlives the result.
  std::function<std::unique_ptr<Backend>(const Tuning &)> create;
  /// If not, only its full name selects it.
  bool isDefault = true;
};

} // namespace rlx::codegen
