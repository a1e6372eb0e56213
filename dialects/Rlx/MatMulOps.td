// Matmuls with a weight that is stored as [N, K] in panels.

class Rlx_WeightMatMulOp<string mnemonic, dag extraOperands, list<Trait> traits = []>
    : Rlx_InferredOp<mnemonic, traits # [Pure, Rlx_RowWise,
          Rlx_WeightMatMulInterface, Rlx_FusionRoot<"MatMul">]> {
  let arguments = !con(
      (ins RankedTensorOf<[F32, Rlx_Packed]>:$input, 2DTensorOf<[F32]>:$weight),
      extraOperands,
      (ins OptionalAttr<Rlx_Route>:$route, OptionalAttr<StrAttr>:$route_reason,
           OptionalAttr<Rlx_Precision>:$precision, UnitAttr:$outliers));
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = [{
    operands (`route` $route^)? (`precision` $precision^)? attr-dict `:`
    functional-type(operands, results)
  }];
}

def Rlx_DequantMatMulOp
    : Rlx_WeightMatMulOp<"dequant_matmul", (ins), [Rlx_AppliesDeferredScale]> {
  let summary = "[M, K] times a weight that is stored as [N, K] in panels";
  let description = [{
    | Attribute | Meaning |
    |---|---|
    | `route`, `route_reason` | The kernel family that `route-matmuls` chose, and why |
    | `precision` | The float format from which the weight was packed without loss. The input may be rounded no more than for such a weight |
    | `outliers` | A few columns of the input are much larger than the rest, so it may not be quantised to 8 bits |

    ```mlir
    %y = rlx.dequant_matmul %x, %w : (tensor<4x32xf32>, tensor<2x32xf32>) -> tensor<4x2xf32>
    ```
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$weight), [{
    build($_builder, $_state, ::mlir::ValueRange{input, weight});
  }]>];
  let extraClassDeclaration = [{
    ::mlir::Value getAssignments() { return {}; }
    bool reducesExperts() { return false; }
  }];
}

class Rlx_GroupedOp<string mnemonic, string reduces, list<Trait> traits = []>
    : Rlx_WeightMatMulOp<mnemonic, (ins Rlx_Assignments:$assignments), traits> {
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$weight,
                                 "::mlir::Value":$assignments), [{
    build($_builder, $_state, ::mlir::ValueRange{input, weight, assignments});
  }]>];
  let extraClassDeclaration = "bool reducesExperts() { return " # reduces # "; }";
}

def Rlx_GroupedMatMulOp
    : Rlx_GroupedOp<"grouped_matmul", "false", [Rlx_AppliesDeferredScale]> {
  let summary = "Each row times the matrix of each of its experts";
  let description = [{
    The weight holds the matrices of E experts, as [E * N, K]. With `assignments` of
    [M, C], the input is [M, K] or [M, C, K], and the result is [M, C, N]. The
    attributes are those of `rlx.dequant_matmul`.

    ```mlir
    %y = rlx.grouped_matmul %x, %w, %a
        : (tensor<4x32xf32>, tensor<128x32xf32>, tensor<4x2x!rlx.assignment<8, 1>>) -> tensor<4x2x16xf32>
    ```
  }];
}

def Rlx_GroupedMatMulReduceOp : Rlx_GroupedOp<"grouped_matmul_reduce", "true"> {
  let summary = "A grouped matmul, summed over each row's experts";
  let description = [{
    The down projection and the combine step of a mixture of experts. The input is
    [M, C, K] and the result is [M, N].

    ```mlir
    %y = rlx.grouped_matmul_reduce %h, %w, %a
        : (tensor<4x2x32xf32>, tensor<128x32xf32>, tensor<4x2x!rlx.assignment<8, 1>>) -> tensor<4x16xf32>
    ```
  }];
}

def Rlx_PackActivationsOp : Rlx_Op<"pack_activations",
    [Pure, Rlx_AppliesDeferredScale, Rlx_FusionRoot<"PackActivations">]> {
  let summary = "Converts a matmul's input to the layout that its route reads";
  let description = [{
    The conversion may round. With `assignments`, it stores a row for each of them,
    in their order.

    ```mlir
    %p = rlx.pack_activations %x : (tensor<4x64xf32>)
        -> tensor<4x64x!rlx.packed<#rlx.block_layout<bits = 8, block_size = 32>>>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, Optional<Rlx_Assignments>:$assignments);
  let results = (outs RankedTensorOf<[Rlx_Packed]>:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
