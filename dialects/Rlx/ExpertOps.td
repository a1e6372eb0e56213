// Routing in a mixture of experts. The grouped matmuls read the assignments.

def Rlx_MoeTopKOp : Rlx_Op<"moe_topk", [Pure, Rlx_RowWise, Rlx_FusionRoot<"MoeTopK">]> {
  let summary = "Assigns each row to the experts with the highest scores";
  let description = [{
    The routing weights are the softmax of all E scores. With `renormalize` they sum
    to 1 over the selected experts. `expert_scales` multiplies each expert's weight.
    Scores that differ only in their last log2(E) bits tie, and the lower expert wins.

    ```mlir
    %a = rlx.moe_topk %s {renormalize} : (tensor<4x8xf32>) -> tensor<4x2x!rlx.assignment<8, 1>>
    ```
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$scores,
                       Optional<1DTensorOf<[F32]>>:$expert_scales, UnitAttr:$renormalize);
  let results = (outs Rlx_Assignments:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Rlx_MoeWeightsOp : Rlx_InferredOp<"moe_weights", [Pure, Rlx_Elemental, Rlx_RowWise]> {
  let summary = "The routing weight of each assignment";
  let description = [{
    ```mlir
    %w = rlx.moe_weights %a : (tensor<4x2x!rlx.assignment<8, 1>>) -> tensor<4x2x1xf32>
    ```
  }];
  let arguments = (ins Rlx_Assignments:$assignments);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_MoeSortTokensOp : Rlx_Op<"moe_sort_tokens",
    [Pure, SameOperandsAndResultShape, Rlx_FusionRoot<"MoeSortTokens">]> {
  let summary = "Sorts the assignments into groups that have one expert each";
  let description = [{
    `route-matmuls` adds it, so that a tile of rows shares one read of a matrix.

    ```mlir
    %g = rlx.moe_sort_tokens %a : tensor<4x2x!rlx.assignment<8, 1>> to tensor<4x2x!rlx.assignment<8, 64>>
    ```
  }];
  let arguments = (ins Rlx_Assignments:$assignments);
  let results = (outs Rlx_Assignments:$result);
  let assemblyFormat = "$assignments attr-dict `:` type($assignments) `to` type($result)";
  let hasVerifier = 1;
}
