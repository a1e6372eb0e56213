// The primitive ops to which importers lower a general graph. Each is
// elemental, so every back end supports it.

def Rlx_IotaOp : Rlx_Op<"iota", [Pure, Rlx_Elemental]> {
  let summary = "0, 1, 2 and so on";
  let description = [{
    ```mlir
    %i = rlx.iota : tensor<8xi32>
    ```
  }];
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Rlx_SelectOp : Rlx_InferredOp<"select",
    [Pure, Rlx_Elemental, Rlx_Elementwise, Rlx_RowWise]> {
  let summary = "One tensor where the condition is not zero, else the other";
  let description = [{
    All three are broadcast as NumPy does.

    ```mlir
    %y = rlx.select %c, %a, %b : (tensor<8xi32>, tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Rlx_Tensor:$condition, Rlx_Tensor:$then,
                       Rlx_Tensor:$otherwise);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_ViewOp : Rlx_Op<"view",
    [Pure, Rlx_Elemental, SameOperandsAndResultElementType]> {
  let summary = "The input's elements from an offset on, with a stride for each dimension";
  let description = [{
    A slice has an offset, a reversal a negative stride, a broadcast a stride of
    zero, and a convolution's windows overlap.

    ```mlir
    %odd = rlx.view %x at 1 by [8, 2] : tensor<4x8xf32> to tensor<4x4xf32>
    ```
  }];
  let arguments = (ins AnyStaticShapeTensor:$input, I64Attr:$offset,
                       DenseI64ArrayAttr:$strides);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $input `at` $offset `by` $strides attr-dict `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Rlx_ConcatOp : Rlx_InferredOp<"concat", [Pure, Rlx_Elemental]> {
  let summary = "Concatenates tensors along one dimension";
  let description = [{
    ```mlir
    %y = rlx.concat %a, %b {axis = 1} : (tensor<4x2xf32>, tensor<4x6xf32>) -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Variadic<Rlx_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Rlx_Tensor:$result);
}

def Rlx_ReduceOp : Rlx_InferredOp<"reduce", [Pure, Rlx_Elemental]> {
  let summary = "The sum, product, maximum or minimum along one dimension";
  let description = [{
    ```mlir
    %y = rlx.reduce add %x {axis = 1} : (tensor<4x8xf32>) -> tensor<4x1xf32>
    ```
  }];
  let arguments = (ins Rlx_Binary:$kind, Rlx_Tensor:$input,
                       I64Attr:$axis);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat =
      "$kind operands attr-dict `:` functional-type(operands, results)";
}

def Rlx_ParamOp : Rlx_Op<"param", [Pure, Rlx_Source]> {
  let summary = "A tensor that is bound at load, and may be bound again";
  let description = [{
    ```mlir
    %scale = rlx.param "scale" : tensor<8xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Rlx_GlobalStoreOp : Rlx_Op<"global_store", [MemoryEffects<[MemWrite]>, Rlx_Sink]> {
  let summary = "In `prepare`, stores a tensor on the device for `main`";
  let description = [{
    ```mlir
    rlx.global_store "hoisted.0" %table : tensor<8xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, Rlx_Tensor:$value);
  let assemblyFormat = "$name $value attr-dict `:` type($value)";
}

def Rlx_GlobalLoadOp : Rlx_Op<"global_load", [Pure, Rlx_Source]> {
  let summary = "The tensor that `prepare` stored under a name";
  let description = [{
    ```mlir
    %table = rlx.global_load "hoisted.0" : tensor<8xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}
