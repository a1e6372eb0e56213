include "mlir/Pass/PassBase.td"

// A pass on `main` that reads or replaces the bytes of weights.
class WeightPass<string flag> : Pass<flag, "::mlir::ModuleOp">;

// A pass that does not depend on the weights or on the target.
class PlainPass<string flag> : Pass<flag, "::mlir::ModuleOp">;

// A pass that asks a back end.
class TargetPass<string flag> : Pass<flag, "::mlir::ModuleOp"> {
  let options = [
    Option<"target", "target", "std::string", "\"cuda:sm_90a\"", "The variant to compile for">,
    ListOption<"tuning", "tune", "std::string", "Settings, as for `bake --tune`">];
}

def FoldConstants : WeightPass<"fold-constants"> {
  let summary = "Evaluate what depends only on weights, and simplify";
  let description = [{
    A value becomes a weight unless it is larger than the weights that it depends
    on. The pass then canonicalises, removes identities such as x + 0, and merges
    equal ops.
  }];
}

def SkipZeroMatMuls : WeightPass<"skip-zero-matmuls"> {
  let summary = "Remove multiplications by zero, and what that makes dead";
  let description = [{ The result is the same for finite inputs. }];
}

def PackMatMuls : WeightPass<"pack-matmuls"> {
  let summary = "Store each matmul's weight in panels";
  let description = [{
    An `rlx.matmul` whose right side is a weight becomes an `rlx.dequant_matmul`.
    The weight is stored once, so its other users get a view that undoes the order.
  }];
}

def PackTernary : WeightPass<"pack-ternary"> {
  let summary = "Store ternary weights as TQ2_0, without loss";
  let description = [{
    Rows are padded to whole blocks, and so is each matmul's input. The matmul's
    `precision` records the float format that the weight had.
  }];
}

def PackQ8 : WeightPass<"pack-q8"> {
  let summary = "Quantise the other float matrices to Q8_0";
  let description = [{ It covers the weights of matmuls and of gathers. }];
}

def DetectOutliers : WeightPass<"detect-outliers"> {
  let summary = "Mark an output head whose input has outlier columns";
  let description = [{
    An int8 scale that covers an outlier rounds the other values of its block
    coarsely, and in the output head that error goes straight into the logits. If
    the preceding norm's largest weight is far above its median, the pass sets
    `outliers` on the head, and routes keep its input in at least 16 bits.
  }];
}

def UnfoldWeights : WeightPass<"unfold-weights"> {
  let summary = "List each weight in the artifact's weight table";
  let description = [{ It sets `table_shape` to the shape that users see. }];
}

def HoistInvariants : WeightPass<"hoist-invariants"> {
  let summary = "Move what no step changes from main to prepare";
  let description = [{
    `prepare` passes the values that `main` still uses through `rlx.global_store`
    and `rlx.global_load`.
  }];
  let dependentDialects = ["::mlir::func::FuncDialect"];
}

def SpecialisePrograms : TargetPass<"specialise-programs"> {
  let summary = "Clone main for each range of token and output counts";
  let description = [{
    Each clone has `rlx.bounds`, and a step runs the first one whose bounds hold.
  }];
}

def DropUnusedRows : PlainPass<"drop-unused-rows"> {
  let summary = "Compute the end of the last layer only for the rows that need logits";
  let description = [{
    It moves the gather of those rows above each row-wise op that has no other user.
  }];
}

def RouteMatMuls : TargetPass<"route-matmuls"> {
  let summary = "Choose each matmul's kernel family";
  let description = [{
    It sets `route`, and adds the `rlx.pack_activations` and `rlx.moe_sort_tokens`
    that the route reads.
  }];
}

def FuseOps : TargetPass<"fuse-ops"> {
  let summary = "Group the ops that one emitter compiles together";
  let description = [{
    Each root op takes the element-wise ops after it and the cheap ops before it.
    Matmuls of one input are fused horizontally. The remaining ops become loops.
  }];
}

def DeferNormScale : PlainPass<"defer-norm-scale"> {
  let summary = "Apply an RMS norm's scale after the linear op that reads it";
  let description = [{
    Within a fusion, an `rlx.rms_norm` that feeds only ops that can apply a
    deferred scale, directly or through reshapes and ropes, becomes
    `rlx.inverse_rms`, a multiplication by gamma, and `rlx.deferred_scale`.
  }];
}

def PrefetchWeights : TargetPass<"foresee-weights"> {
  let summary = "Have the matmul before attention prefetch later weights";
  let description = [{
    Batch-1 decode attention uses little DRAM bandwidth, so the QKV matmul gets the
    gate and up weights as `prefetch` operands. The output projection needs no
    help: it loads its own weights while it waits for attention.
  }];
}

def SelectKernelConfigs : TargetPass<"select-kernel-configs"> {
  let summary = "Choose each fusion's tiles, stages and split factors";
  let description = [{
    The back end's cost model gives the `config` attribute, and `tune` overrides its
    choices. A fusion that already has a `config` keeps it.
  }];
}

def EmitKernels : TargetPass<"emit-kernels"> {
  let summary = "Turn fusions into kernels, buffers and dispatches";
  let description = [{
    Each function becomes a `plan.program`. An emitter runs once for each distinct
    fusion, and equal kernels are merged.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
      "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect",
      "::rlx::kernel::KernelDialect", "::rlx::plan::PlanDialect"];
}

def ReuseBuffers : PlainPass<"reuse-buffers"> {
  let summary = "Share scratch buffers whose live ranges do not overlap";
  let description = [{ Only buffers of equal size are shared. }];
}

def AssignConcurrencyGroups : TargetPass<"assign-concurrency-groups"> {
  let summary = "Group the adjacent dispatches that have no data hazard";
  let description = [{
    A back end that runs dispatches concurrently, as Metal does, places a barrier
    only between groups. For the others the pass does nothing.
  }];
}
