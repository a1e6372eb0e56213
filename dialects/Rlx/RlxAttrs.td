#ifndef RLX_ATTRS
#define RLX_ATTRS

include "dialects/Rlx/RlxBase.td"

class Rlx_Attr<string name, string attrMnemonic> : AttrDef<Rlx_Dialect, name> {
  let mnemonic = attrMnemonic;
}

// An attribute that prints as `<key = value, ...>`.
class Rlx_StructAttr<string name, string attrMnemonic>
    : Rlx_Attr<name, attrMnemonic> {
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Rlx_Activation : Rlx_Enum<"Activation", "unary function", [
  ["Silu", "silu"], ["Relu", "relu"], ["Sigmoid", "sigmoid"], ["Exp", "exp"],
  ["Log", "log"], ["Sqrt", "sqrt"], ["Neg", "neg"], ["Abs", "abs"],
  ["Sin", "sin"], ["Cos", "cos"], ["Tanh", "tanh"], ["Erf", "erf"],
  ["Atan", "atan"], ["Floor", "floor"], ["Round", "round"]]>;

// A comparison gives 0 or 1 in its operands' type. The functions from `rem` on
// take signed integers; integer division by zero gives zero.
def Rlx_Binary : Rlx_Enum<"Binary", "binary function", [
  ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"],
  ["Max", "max"], ["Min", "min"], ["Less", "less"], ["LessEqual", "less_equal"],
  ["Equal", "equal"], ["Rem", "rem"], ["And", "and"], ["Or", "or"],
  ["Xor", "xor"], ["Shl", "shl"], ["Shr", "shr"]]>;

def Rlx_RopeStyle : Rlx_Enum<"RopeStyle", "pairing of rotated values", [
  ["NeoX", "neox"], ["GptJ", "gptj"]]>;

def Rlx_Precision : Rlx_Enum<"Precision", "floating-point format", [
  ["F32", "f32"], ["F16", "f16"], ["BF16", "bf16"], ["TF32", "tf32"]]>;

// Receipts show these spellings. Each back end's page describes its routes.
def Rlx_Route : Rlx_Enum<"Route", "kernel family of a matmul", [
  ["CudaGemvInt8", "matvec_int8"], ["CudaGemvFloat", "matvec_float"],
  ["CudaGemvTernary", "matvec_ternary"], ["CudaGemvDequant", "matvec_dequant"],
  ["CudaSmallGemm", "matvec_mma"], ["CudaGemm", "matmul_tiled"],
  ["CpuGemv", "matvec"], ["CpuGemm", "matmul"],
  ["CpuImplicitGemm", "matmul_in_place"],
  ["MetalGemv", "matvec_simd"], ["MetalGemm", "matmul_simd"]]>;

// Receipts and profiles show these spellings.
def Rlx_FusionKind : Rlx_Enum<"FusionKind", "root op of a fusion", [
  ["Loop", "loop"], ["Norm", "norm"], ["PackActivations", "stage"],
  ["MatMul", "matmul"], ["MoeTopK", "choose"], ["MoeSortTokens", "group"],
  ["KvStore", "kv_store"], ["Attention", "attention"], ["GatedDelta", "delta"],
  ["Sample", "sample"]]>;

def Rlx_Dim : Rlx_Enum<"Dim", "dynamic dimension", [
  ["Tokens", "tokens"], ["Outputs", "outputs"], ["Positions", "positions"]]> {
  let genSpecializedAttr = 0;
}

def Rlx_DimAttr : EnumAttr<Rlx_Dialect, Rlx_Dim, "dim"> {
  let summary = "The size of a tensor's dynamic dimension";
  let description = [{
    `tokens` counts the tokens of a step, `outputs` those whose logits are
    requested, and `positions` the positions of the context. They print as the
    aliases `#tokens`, `#outputs` and `#positions`.
  }];
  let assemblyFormat = "`<` $value `>`";
}

def Rlx_EncodingAttr : Rlx_Attr<"Encoding", "encoding"> {
  let summary = "A weight's encoding";
  let description = [{ `#rlx.encoding<gguf_q4_k>`: a row of `runtime/Format/Encoding.cpp`. }];
  let parameters = (ins "const ::rlx::Encoding *":$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "const ::rlx::Encoding &";
  let convertFromStorage = "*$_self.getValue()";
  let constBuilderCall = "::rlx::graph::EncodingAttr::get($_builder.getContext(), &$0)";
}

def Rlx_MmaLayoutAttr : Rlx_StructAttr<"MmaLayout", "mma_layout"> {
  let summary = "The layout of activations that tensor cores read";
  let description = [{
    Rows are stored in tiles of `tile_m`: 8 for fragments that a lane loads
    directly, or 16, 32 or 64 for swizzled copies to shared memory. `interleaved`
    orders each four values as quantised weights decode.

    `#rlx.mma_layout<element = f16, tile_m = 64, interleaved = true>`
  }];
  let parameters = (ins EnumParameter<Rlx_Precision>:$element, "int":$tile_m,
                        "bool":$interleaved);
}

def Rlx_BlockLayoutAttr : Rlx_StructAttr<"BlockLayout", "block_layout"> {
  let summary = "The layout of activations that CPU matmuls read";
  let description = [{
    Rows are padded to blocks of `block_size` values. With 32 `bits` they are f32,
    with 16 they are integers with a scale per row, and with 8 they are integers
    with a scale per block.

    `#rlx.block_layout<bits = 8, block_size = 256>`
  }];
  let parameters = (ins "int":$bits, "int":$block_size);
}

include "dialects/Rlx/ConfigAttrs.td"

#endif
