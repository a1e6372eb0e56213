#ifndef RLX_BASE
#define RLX_BASE

include "dialects/KeywordEnum.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Rlx_Dialect : Dialect {
  let name = "rlx";
  let cppNamespace = "::rlx::graph";
  let summary = "The model as a graph of tensor operations";
  let description = [{
    Tensors are dense and row-major. Only the first dimension may be dynamic,
    and then the tensor's encoding is an `#rlx.dim` that names its size:
    `tensor<?x64xf32, #rlx.dim<tokens>>` has a row for each token of a step.

    The dialect verifies three discardable attributes:

    | Attribute | On | Meaning |
    |---|---|---|
    | `rlx.bounds` | A function | The maximum size of each dynamic dimension |
    | `rlx.materialize` | An op | Its result must be in memory, so no consumer may fuse it |
    | `rlx.policy` | A module | The routing policy |
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Rlx_Op<string mnemonic, list<Trait> traits = []>
    : Op<Rlx_Dialect, mnemonic, traits>;

class Rlx_Enum<string name, string summary, list<list<string>> cases>
    : KeywordEnum<Rlx_Dialect, name, summary, cases>;

// Rlx.h describes the traits.
class Rlx_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::rlx::graph";
}
def Rlx_Elemental : Rlx_Trait<"Elemental">;
def Rlx_Elementwise : Rlx_Trait<"Elementwise">;
def Rlx_RowWise : Rlx_Trait<"RowWise">;
def Rlx_Source : Rlx_Trait<"Source">;
def Rlx_Sink : Rlx_Trait<"Sink">;
def Rlx_AppliesDeferredScale : Rlx_Trait<"AppliesDeferredScale">;

def Rlx_Tensor : RankedTensorOf<[AnyType], [CPred<
    "::rlx::graph::hasValidDynamicDim($_self)">],
    "tensor whose only dynamic dimension is the first, named by an #rlx.dim,">;

#endif
