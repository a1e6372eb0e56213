// Ops of a warp on Apple's GPUs, where it is called a SIMD group.

def Kernel_Matrix : TypeDef<Kernel_Dialect, "Matrix"> {
  let mnemonic = "matrix";
  let summary = "An 8 x 8 matrix that a warp holds, in an unspecified layout";
  let parameters = (ins "::mlir::FloatType":$element);
  let assemblyFormat = "`<` $element `>`";
}

def Kernel_MatrixZeroOp : Kernel_GpuOp<"matrix_zero", [Pure]> {
  let summary = "A matrix of zeros";
  let results = (outs Kernel_Matrix:$result);
}

def Kernel_MatrixLoadOp : Kernel_GpuOp<"matrix_load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads rows, or else columns, that are `stride` elements apart";
  let description = [{ Every lane gives the same address. }];
  let arguments = (ins Kernel_Buffer:$buffer, I32Attr:$stride, UnitAttr:$transposed);
  let results = (outs Kernel_Matrix:$result);
}

def Kernel_MatrixStoreOp : Kernel_GpuOp<"matrix_store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes rows that are `stride` elements apart";
  let arguments = (ins Kernel_Matrix:$value, Kernel_Buffer:$buffer, I32Attr:$stride);
}

def Kernel_MatrixMultiplyOp : Kernel_GpuOp<"matrix_multiply",
    [AllTypesMatch<["a", "b"]>, AllTypesMatch<["c", "result"]>]> {
  let summary = "a times b, plus c";
  let arguments = (ins Kernel_Matrix:$a, Kernel_Matrix:$b, Kernel_Matrix:$c);
  let results = (outs Kernel_Matrix:$result);
}

def Kernel_WarpSumOp : Kernel_GpuOp<"warp_sum"> {
  let summary = "The sum over all lanes";
  let arguments = (ins F32:$value);
  let results = (outs F32:$result);
}

def Kernel_Dot4Op : Kernel_GpuOp<"dot4", [Pure]> {
  let summary = "The dot product of one lane's two vectors";
  let arguments = (ins VectorOfLengthAndType<[4], [F32]>:$a,
                       VectorOfLengthAndType<[4], [F32]>:$b);
  let results = (outs F32:$result);
}
