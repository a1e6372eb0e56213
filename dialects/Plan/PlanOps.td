#ifndef PLAN_OPS
#define PLAN_OPS

include "dialects/KeywordEnum.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::rlx::plan";
  let summary = "Buffers and dispatches, as the runtime executes them";
  let dependentDialects = ["::rlx::kernel::KernelDialect"];
  let description = [{
    On the module, `plan.window` is the largest sliding window of a KV cache,
    `plan.tile_tokens` the most tokens in an entry of the input `tiles`, and
    `plan.dependent_launch` says that each kernel waits for its predecessor itself.
  }];
  let useDefaultAttributePrinterParser = 1;
}

class Plan_Op<string mnemonic, list<Trait> traits = []>
    : Op<Plan_Dialect, mnemonic, traits>;

def Plan_Extent : AttrDef<Plan_Dialect, "Extent"> {
  let mnemonic = "extent";
  let summary = "A constant times sizes of the step, each divided and rounded up";
  let description = [{ `<4096 * Tokens ceildiv 16>` }];
  let parameters = (ins "::rlx::plan::Extent":$value);
  let hasCustomAssemblyFormat = 1;
}

def Plan_Buffer : Type<CPred<"::llvm::isa<::rlx::kernel::BufferType>($_self)">, "buffer">,
    BuildableType<"$_builder.getType<::rlx::kernel::BufferType>(::rlx::kernel::Space::Global)">;

def Plan_BufferKind : KeywordEnum<Plan_Dialect, "BufferKind", "role of a buffer", [
  ["Weight", "weight"], ["Input", "input"], ["Output", "output"],
  ["State", "state"], ["Scratch", "scratch"]]>;

def Plan_ProgramOp : Plan_Op<"program", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "The dispatches of a step that is within the bounds";
  let description = [{
    ```mlir
    plan.program "decode" {tokens = 1} { ... }
    ```
  }];
  let arguments = (ins StrAttr:$name, DictionaryAttr:$bounds);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name $bounds attr-dict-with-keyword $region";
}

def Plan_BufferOp : Plan_Op<"buffer", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Memory; buffers of one kind and name are the same";
  let description = [{
    ```mlir
    %x = plan.buffer scratch "" <1024 * Tokens>
    ```
  }];
  let arguments = (ins Plan_BufferKind:$kind, StrAttr:$name, Plan_Extent:$bytes);
  let results = (outs Plan_Buffer:$result);
  let assemblyFormat = "$kind $name $bytes attr-dict";
}

def Plan_SizeOp : Plan_Op<"size", [Pure]> {
  let summary = "An extent or a constant, as a kernel's argument";
  let arguments = (ins Plan_Extent:$extent);
  let results = (outs I32:$result);
  let assemblyFormat = "$extent attr-dict";
}

def Plan_DispatchOp : Plan_Op<"dispatch",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel for each block of a grid, after all before it";
  let description = [{
    | Attribute | Meaning |
    |---|---|
    | `used_bytes` | For profiles: how much of each argument it reads or writes, or `unit` for all of a weight |
    | `concurrency_group` | Adjacent dispatches of one group may run at the same time |
    | `receipt` | The op, the route and the matmuls that it was planned for |

    ```mlir
    plan.dispatch "x" @loop(%x) grid <4>, <1 * Tokens>, <1> : !kernel.buffer<global>
    ```
  }];
  let arguments = (ins StrAttr:$label, FlatSymbolRefAttr:$kernel, Plan_Extent:$x,
                       Plan_Extent:$y, Plan_Extent:$z, Variadic<AnyType>:$arguments,
                       OptionalAttr<ArrayAttr>:$used_bytes,
                       OptionalAttr<I32Attr>:$concurrency_group,
                       OptionalAttr<DictionaryAttr>:$receipt);
  let hasVerifier = 1;
  let assemblyFormat = [{
    $label $kernel `(` $arguments `)` `grid` $x `,` $y `,` $z attr-dict `:` type($arguments)
  }];
}

#endif
