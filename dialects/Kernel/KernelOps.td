#ifndef KERNEL_OPS
#define KERNEL_OPS

include "dialects/KeywordEnum.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::rlx::kernel";
  let summary = "What one thread does, where upstream dialects have no op";
  let description = [{
    A kernel is a `func.func` of `arith`, `math`, `scf`, `vector` and these ops,
    run once by each thread of each block of a grid. Its attributes
    `kernel.threads` and `kernel.shared_bytes` size a block, and
    `kernel.min_blocks_per_sm` limits registers so that this many blocks fit on
    an SM. A CPU block has one thread. `kernel.hash` identifies the kernel's code.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;
class Kernel_Enum<string name, string summary, list<list<string>> cases>
    : KeywordEnum<Kernel_Dialect, name, summary, cases>;

def Kernel_Space : Kernel_Enum<"Space", "address space", [
  ["Global", "global"], ["Shared", "shared"]]>;

def Kernel_Buffer : TypeDef<Kernel_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "An address of untyped bytes";
  let description = [{
    Packed weights mix types within a block, which a `memref` cannot.
  }];
  let parameters = (ins EnumParameter<Kernel_Space>:$space);
  let assemblyFormat = "`<` $space `>`";
}

class Kernel_BufferIn<string space> : ConfinedType<Kernel_Buffer, [CPred<
    "::llvm::cast<::rlx::kernel::BufferType>($_self).getSpace() == ::rlx::kernel::Space::" # space>],
    "buffer in " # !tolower(space) # " memory", "::rlx::kernel::BufferType">;
def Kernel_GlobalBuffer : Kernel_BufferIn<"Global">;
def Kernel_SharedBuffer : Kernel_BufferIn<"Shared">;

def Kernel_BlockIdOp : Kernel_Op<"block_id", [Pure]> {
  let summary = "This block's index along x (0), y (1) or z (2)";
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<2>]>:$dimension);
  let results = (outs I32:$result);
  let assemblyFormat = "$dimension attr-dict";
}

def Kernel_SharedOp : Kernel_Op<"shared", [Pure]> {
  let summary = "The start of the block's shared memory; on a CPU, of the thread's scratch memory";
  let results = (outs Kernel_SharedBuffer:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Kernel_LookupOp : Kernel_Op<"lookup", [Pure, SameOperandsAndResultType]> {
  let summary = "Replaces each byte by the table's entry for one of its nibbles";
  let description = [{
    `shift` is 0 for the low nibble and 4 for the high. On CUDA, the value ranges
    of the first and the last eight unsigned entries must not overlap.
  }];
  let arguments = (ins AnyTypeOf<[I32, VectorOfNonZeroRankOf<[I32]>]>:$words, I32Attr:$shift,
                       ConfinedAttr<DenseI8ArrayAttr, [DenseArrayCount<16>]>:$table);
  let results = (outs AnyTypeOf<[I32, VectorOfNonZeroRankOf<[I32]>]>:$result);
  let assemblyFormat = "$words `>` $shift `in` $table attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Kernel_OffsetOp : Kernel_Op<"offset",
    [Pure, AllTypesMatch<["buffer", "result"]>]> {
  let summary = "An address plus a byte offset";
  let arguments = (ins Kernel_Buffer:$buffer, AnyTypeOf<[I32, I64]>:$bytes);
  let results = (outs Kernel_Buffer:$result);
  let assemblyFormat = "operands attr-dict `:` type($buffer) `,` type($bytes)";
}

def Kernel_Access : Kernel_Enum<"Access", "how a load uses the caches", [
  ["Cached", "cached"], ["Nontemporal", "nontemporal"], ["Coherent", "coherent"]]>;

def Kernel_LoadOp : Kernel_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a scalar or a vector";
  let description = [{
    `nontemporal` is for data that is not read again soon, and `coherent` for data
    that another block of the same dispatch wrote. Both need global memory.

    ```mlir
    %v = kernel.load nontemporal %p align 8 : <global> -> vector<2xi32>
    ```
  }];
  let arguments = (ins Kernel_Buffer:$buffer, I32Attr:$alignment,
                       Kernel_Access:$access);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $access $buffer `align` $alignment attr-dict `:` type($buffer) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Kernel_StoreOp : Kernel_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a scalar or a vector";
  let arguments = (ins AnyType:$value, Kernel_Buffer:$buffer, I32Attr:$alignment);
  let assemblyFormat = [{
    operands `align` $alignment attr-dict `:` type($value) `,` type($buffer)
  }];
  let hasVerifier = 1;
}

def Kernel_PrefetchOp : Kernel_Op<"prefetch"> {
  let summary = "Prefetches the cache line at an address";
  let arguments = (ins Kernel_Buffer:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

include "dialects/Kernel/CpuOps.td"
include "dialects/Kernel/GpuOps.td"
include "dialects/Kernel/MetalOps.td"

#endif
