#ifndef RLX_TYPES
#define RLX_TYPES

include "dialects/Rlx/RlxAttrs.td"
include "dialects/Rlx/RlxInterfaces.td"

class Rlx_Type<string name, string typeMnemonic, list<Trait> traits = []>
    : TypeDef<Rlx_Dialect, name, traits> {
  let mnemonic = typeMnemonic;
  let genVerifyDecl = 1;
}

def Rlx_KvCache : Rlx_Type<"KvCache", "kv_cache", [Rlx_StateTypeInterface]> {
  let summary = "The paged keys and values of one layer, for every sequence";
  let description = [{
    Each target chooses the order within a page. With a `window`, only that many
    recent positions need to be kept. The element type must be f16.

    `!rlx.kv_cache<heads 4, key 64, value 64, f16, window 512>`
  }];
  let parameters = (ins "int64_t":$headCount, "int64_t":$keySize, "int64_t":$valueSize,
                        "::mlir::Type":$elementType,
                        DefaultValuedParameter<"int64_t", "0">:$window);
  let assemblyFormat = [{
    `<` `heads` $headCount `,` `key` $keySize `,` `value` $valueSize `,` $elementType
    (`,` `window` $window^)? `>`
  }];
}

def Rlx_DeltaState : Rlx_Type<"DeltaState", "delta_state", [Rlx_StateTypeInterface]> {
  let summary = "The recurrent state of a gated delta layer, for every sequence";
  let description = [{
    Each value head has an f32 matrix, and the convolution keeps its last inputs.
    Head sizes are 32, 64, 96 or 128.

    `!rlx.delta_state<keys 16 x 128, values 32 x 128, conv 4>`
  }];
  let parameters = (ins "int64_t":$keyHeadCount, "int64_t":$keySize,
                        "int64_t":$valueHeadCount, "int64_t":$valueSize,
                        "int64_t":$convKernelSize);
  let assemblyFormat = [{
    `<` `keys` $keyHeadCount `x` $keySize `,` `values` $valueHeadCount `x` $valueSize `,`
    `conv` $convKernelSize `>`
  }];
  let extraClassDeclaration = [{
    /// The width of the queries, the keys and the values together.
    int64_t getChannelCount() const {
      return 2 * getKeyHeadCount() * getKeySize() +
             getValueHeadCount() * getValueSize();
    }
    int64_t getWindow() const { return 0; }
  }];
}

def Rlx_Assignment : Rlx_Type<"Assignment", "assignment"> {
  let summary = "The assignment of a token to one expert, with its routing weight";
  let description = [{
    `!rlx.assignment<128, 1>` names one of 128 experts. A second parameter above 1
    says that the tensor is sorted by expert, in groups of at most that size.
  }];
  let parameters = (ins "int64_t":$expertCount, "int64_t":$groupSize);
  let assemblyFormat = "`<` $expertCount `,` $groupSize `>`";
}
def Rlx_Assignments : 2DTensorOf<[Rlx_Assignment]>;

def Rlx_Packed : Rlx_Type<"Packed", "packed"> {
  let summary = "An activation that is stored in the layout that a matmul reads";
  let description = [{
    `tensor<4x64x!rlx.packed<#rlx.block_layout<bits = 8, block_size = 32>>>`
  }];
  let parameters = (ins "::mlir::Attribute":$layout);
  let assemblyFormat = "`<` $layout `>`";
}

#endif
