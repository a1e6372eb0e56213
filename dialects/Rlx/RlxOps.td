#ifndef RLX_OPS
#define RLX_OPS

include "dialects/Rlx/RlxTypes.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Builders infer the result's type, and the verifier infers it again.
class Rlx_InferredOp<string mnemonic, list<Trait> traits = []>
    : Rlx_Op<mnemonic, traits # [InferTypeOpAdaptor]> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Rlx_InputOp : Rlx_Op<"input", [Pure, Rlx_Source]> {
  let summary = "A tensor that the runtime fills before each step";
  let description = [{
    ```mlir
    %ids = rlx.input "tokens" : tensor<?xi32, #tokens>
    ```
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Rlx_OutputOp : Rlx_Op<"output", [MemoryEffects<[MemWrite]>, Rlx_Sink]> {
  let summary = "A tensor that the runtime reads after each step";
  let description = [{
    ```mlir
    rlx.output "logits" %logits : tensor<?x512xf32, #outputs>
    ```
  }];
  let arguments = (ins StrAttr:$name, Rlx_Tensor:$value);
  let assemblyFormat = "$name $value attr-dict `:` type($value)";
}

def Rlx_WeightOp : Rlx_Op<"weight", [Pure, Rlx_Source]> {
  let summary = "A named tensor whose bytes stay outside the IR";
  let description = [{
    The type is what the bytes decode to, in the order of the source file. With
    `panels`, the artifact stores the matrix in panels of 16 rows.

    | Attribute | Meaning |
    |---|---|
    | `anonymous` | The name is generated, so equal weights may be merged |
    | `unpadded_columns` | The length of a row before it was padded to whole blocks |
    | `table_shape` | The weight is listed in the artifact's weight table, with this shape |
    | `note` | What the weight passes did to it, or why they skipped it |

    ```mlir
    %w = rlx.weight "blk.0.attn_q.weight" as <gguf_q8_0> : tensor<128x64xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, Rlx_EncodingAttr:$encoding, UnitAttr:$panels,
                       UnitAttr:$anonymous, OptionalAttr<I64Attr>:$unpadded_columns,
                       OptionalAttr<DenseI64ArrayAttr>:$table_shape,
                       OptionalAttr<StrAttr>:$note);
  let results = (outs AnyStaticShapeTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::llvm::StringRef":$name,
                                 "const ::rlx::Encoding &":$encoding), [{
    build($_builder, $_state, type, name, encoding, false, false, {}, {}, {});
  }]>];
  let assemblyFormat = [{
    $name `as` $encoding (`in` `panels` $panels^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Rlx_ConstantOp : Rlx_Op<"constant", [Pure, Rlx_Elemental]> {
  let summary = "A tensor filled with one number";
  let description = [{
    ```mlir
    %half = rlx.constant 0.5 : tensor<f32>
    ```
  }];
  let arguments = (ins F32Attr:$value);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Rlx_ActivationOp : Rlx_Op<"activation",
    [Pure, Rlx_Elemental, Rlx_Elementwise, Rlx_RowWise, SameOperandsAndResultType]> {
  let summary = "A function of each element";
  let description = [{
    ```mlir
    %y = rlx.activation silu %x : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Rlx_Activation:$kind, RankedTensorOf<[F32]>:$input);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($result)";
}

def Rlx_BinaryOp : Rlx_InferredOp<"binary",
    [Pure, Rlx_Elemental, Rlx_Elementwise, Rlx_RowWise]> {
  let summary = "A function of two tensors' elements, broadcast as NumPy does";
  let description = [{
    ```mlir
    %y = rlx.binary add %x, %bias : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Rlx_Binary:$kind, Rlx_Tensor:$lhs, Rlx_Tensor:$rhs);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat =
      "$kind operands attr-dict `:` functional-type(operands, results)";
}

def Rlx_CastOp : Rlx_Op<"cast",
    [Pure, Rlx_Elemental, Rlx_Elementwise, Rlx_RowWise, SameOperandsAndResultShape]> {
  let summary = "Converts each element to the result's type";
  let description = [{
    ```mlir
    %y = rlx.cast %x : tensor<4xi32> to tensor<4xf32>
    ```
  }];
  let arguments = (ins Rlx_Tensor:$input);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasFolder = 1;
}

def Rlx_ReshapeOp : Rlx_Op<"reshape", [Pure, Rlx_Elemental, Rlx_RowWise]> {
  let summary = "The same elements in another shape";
  let description = [{
    A dynamic dimension stays as it is.

    ```mlir
    %y = rlx.reshape %x : tensor<?x64xf32, #tokens> to tensor<?x8x8xf32, #tokens>
    ```
  }];
  let arguments = (ins Rlx_Tensor:$input);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Rlx_SliceOp : Rlx_Op<"slice",
    [Pure, Rlx_Elemental, SameOperandsAndResultElementType]> {
  let summary = "A range of a matrix's columns";
  let description = [{
    ```mlir
    %y = rlx.slice %x from 16 : tensor<?x64xf32, #tokens> to tensor<?x8xf32, #tokens>
    ```
  }];
  let arguments = (ins 2DTensorOf<[AnyType]>:$input, ConfinedAttr<I64Attr, [IntNonNegative]>:$first);
  let results = (outs 2DTensorOf<[AnyType]>:$result);
  let assemblyFormat = "$input `from` $first attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Rlx_TransposeOp : Rlx_InferredOp<"transpose", [Pure, Rlx_Elemental]> {
  let summary = "Dimension i of the result is dimension perm[i] of the input";
  let description = [{
    ```mlir
    %y = rlx.transpose %w {perm = array<i64: 1, 0>} : (tensor<4x8xf32>) -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Rlx_Tensor:$input, DenseI64ArrayAttr:$perm);
  let results = (outs Rlx_Tensor:$result);
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

def Rlx_GatherOp : Rlx_InferredOp<"gather", [Pure, Rlx_Elemental]> {
  let summary = "The rows of a table that a list of indices names";
  let description = [{
    ```mlir
    %x = rlx.gather %table, %ids : (tensor<512x64xf32>, tensor<3xi32>) -> tensor<3x64xf32>
    ```
  }];
  let arguments = (ins Rlx_Tensor:$table, 1DTensorOf<[I32]>:$indices);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_MatMulOp : Rlx_InferredOp<"matmul", [Pure, Rlx_Elemental]> {
  let summary = "[M, K] times [K, N], or [B, M, K] times [B, K, N]";
  let description = [{
    ```mlir
    %y = rlx.matmul %x, %w : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$lhs, RankedTensorOf<[F32]>:$rhs);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_RopeOp : Rlx_Op<"rope", [Pure, Rlx_Elemental,
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["cos", "sin"]>]> {
  let summary = "Rotates pairs of each head's values";
  let description = [{
    The input is [rows, heads, head size] and the tables are [rows, P]. Pair i is
    values i and i + P for `neox`, and 2i and 2i + 1 for `gptj`. Values past 2P
    pass through.

    ```mlir
    %y = rlx.rope neox %q, %cos, %sin : tensor<4x2x8xf32>, tensor<4x4xf32>
    ```
  }];
  let arguments = (ins Rlx_RopeStyle:$style, 3DTensorOf<[F32]>:$input,
                       2DTensorOf<[F32]>:$cos, 2DTensorOf<[F32]>:$sin);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat =
      "$style operands attr-dict `:` type($input) `,` type($cos)";
  let hasVerifier = 1;
}

include "dialects/Rlx/GeneralOps.td"
include "dialects/Rlx/NormOps.td"
include "dialects/Rlx/MatMulOps.td"
include "dialects/Rlx/ExpertOps.td"
include "dialects/Rlx/ServingOps.td"
include "dialects/Rlx/FusionOps.td"

#endif
