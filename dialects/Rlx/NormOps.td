// Normalisations, and the two ops into which `defer-norm-scale` splits one.

class Rlx_NormOp<string mnemonic> : Rlx_Op<mnemonic, [Pure, Rlx_RowWise,
    Rlx_NormInterface, Rlx_FusionRoot<"Norm">, AllTypesMatch<["input", "result"]>]> {
  let arguments = (ins RankedTensorOf<[F32]>:$input, 1DTensorOf<[F32]>:$gamma,
                       F32Attr:$eps);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat =
      "$input `,` $gamma `eps` $eps attr-dict `:` type($input) `,` type($gamma)";
  let hasVerifier = 1;
}

def Rlx_RmsNormOp : Rlx_NormOp<"rms_norm"> {
  let summary = "x * gamma / sqrt(mean(x^2) + eps), along the last dimension";
  let description = [{
    ```mlir
    %y = rlx.rms_norm %x, %gamma eps 1.0e-5 : tensor<4x8xf32>, tensor<8xf32>
    ```
  }];
}

def Rlx_LayerNormOp : Rlx_NormOp<"layer_norm"> {
  let summary = "The RMS norm of x - mean(x), along the last dimension";
  let description = [{
    ```mlir
    %y = rlx.layer_norm %x, %gamma eps 1.0e-5 : tensor<4x8xf32>, tensor<8xf32>
    ```
  }];
}

def Rlx_InverseRmsOp : Rlx_InferredOp<"inverse_rms", [Pure]> {
  let summary = "1 / sqrt(mean(x^2) + eps), along the last dimension";
  let description = [{
    ```mlir
    %s = rlx.inverse_rms %x {eps = 1.0e-5 : f32} : (tensor<4x8xf32>) -> tensor<4x1xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, F32Attr:$eps);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_DeferredScaleOp : Rlx_Op<"deferred_scale",
    [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Multiplies each row by a scale that its consumer applies last";
  let description = [{
    The scale is an `rlx.inverse_rms` over rows of the same size. Each consumer is
    linear in the row, so its kernel sums the squares while it reads `input`, and
    scales its own result. The norm then needs no pass of its own over the row.

    ```mlir
    %y = rlx.deferred_scale %x, %s : tensor<4x8xf32>, tensor<4x1xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, RankedTensorOf<[F32]>:$scale);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` type($input) `,` type($scale)";
  let hasVerifier = 1;
}
