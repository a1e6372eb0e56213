// Ops of a GPU thread, named after their PTX instructions. A warp is 32 threads.
// As in the PTX manual's fragment layouts, lane 4g + t is thread t of group g.

class Kernel_GpuOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Kernel_ThreadIdOp : Kernel_Op<"thread_id", [Pure]> {
  let summary = "This thread's index in its block";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

// Synchronisation.

class Kernel_SyncOp<string mnemonic, string text> : Kernel_Op<mnemonic> {
  let summary = text;
  let assemblyFormat = "attr-dict";
}
class Kernel_WaitGroupOp<string mnemonic, string text> : Kernel_SyncOp<mnemonic, text> {
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Kernel_BarrierOp : Kernel_SyncOp<"barrier", "Synchronises the block's threads">;
def Kernel_WarpBarrierOp : Kernel_SyncOp<"warp_barrier", "Synchronises the warp's threads">;
def Kernel_NamedBarrierOp : Kernel_GpuOp<"named_barrier"> {
  let summary = "Arrives at a barrier of `threads` threads and, with `wait`, waits for them";
  let arguments = (ins I32:$id, I32Attr:$threads, UnitAttr:$wait);
}
def Kernel_SetMaxRegistersOp : Kernel_GpuOp<"set_max_registers"> {
  let summary = "Lowers or, with `increase`, raises the register limit of a warpgroup's threads";
  let arguments = (ins I32Attr:$count, UnitAttr:$increase);
}
def Kernel_LaunchDependentsOp : Kernel_SyncOp<"launch_dependents",
    "Lets the next dispatch start">;
def Kernel_GridDependencyWaitOp : Kernel_SyncOp<"grid_dependency_wait",
    "Waits until every earlier dispatch has finished">;

def Kernel_AtomicIncOp : Kernel_GpuOp<"atomic_inc"> {
  let summary = "Increments a counter, and returns its previous value";
  let description = [{
    The counter wraps to zero after `last`. The op has acquire-release semantics:
    a block that increments later sees what this block wrote before.
  }];
  let arguments = (ins Arg<Kernel_GlobalBuffer, "", [MemRead, MemWrite]>:$counter, I32:$last);
  let results = (outs I32:$result);
}

def Kernel_OptimizationBarrierOp : Kernel_Op<"optimization_barrier",
    [SameOperandsAndResultType]> {
  let summary = "The same value, computed before this point and used after it";
  let arguments = (ins VectorOfNonZeroRankOf<[I32, F32]>:$value);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

// Data movement within a warp.

def Kernel_Shuffle : Kernel_Enum<"Shuffle", "how the source lane is given", [
  ["Xor", "xor"], ["Index", "index"]]>;

def Kernel_ShuffleOp : Kernel_Op<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Another lane's value";
  let arguments = (ins Kernel_Shuffle:$kind, AnyTypeOf<[I32, F32]>:$value, I32:$lane);
  let results = (outs AnyTypeOf<[I32, F32]>:$result);
  let assemblyFormat = "$kind operands attr-dict `:` type($value)";
}

def Kernel_BallotOp : Kernel_GpuOp<"ballot"> {
  let summary = "Each lane's condition, one bit per lane";
  let arguments = (ins I1:$condition);
  let results = (outs I32:$result);
}

def Kernel_PermuteOp : Kernel_GpuOp<"permute", [Pure]> {
  let summary = "Byte i is byte (nibble i of the selector) of low and high";
  let arguments = (ins I32:$low, I32:$high, I32:$selector);
  let results = (outs I32:$result);
}

// Tensor cores.

def Kernel_MmaType : Kernel_Enum<"MmaType", "element type of an MMA's operands", [
  ["F16", "f16"], ["BF16", "bf16"], ["TF32", "tf32"], ["S8", "s8"], ["U8", "u8"]]>;

def Kernel_MmaOp : Kernel_Op<"mma", [AllTypesMatch<["c", "result"]>]> {
  let summary = "A warp's [16, K] times [K, 8], plus c";
  let description = [{
    A lane holds word t, and then word t + 4 if `b` has two words, of rows g and
    g + 8 of `a` and of column g of `b`. Of `c` it holds columns 2t and 2t + 1 of
    row g, then of row g + 8. With `u8`, `b` is still signed. A `tf32` is an
    f32 whose last 13 bits are ignored.
  }];
  let arguments = (ins Kernel_MmaType:$kind, VectorOfLengthAndType<[2, 4], [I32]>:$a,
                       VectorOfLengthAndType<[1, 2], [I32]>:$b,
                       VectorOfLengthAndType<[4], [I32, F32]>:$c);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = "$kind operands attr-dict `:` type($a) `,` type($b) `,` type($c)";
  let hasVerifier = 1;
}

def Kernel_LdMatrixOp : Kernel_GpuOp<"ldmatrix"> {
  let summary = "Word t of the 16-byte rows that lanes g, g + 8, g + 16 and g + 24 address";
  let arguments = (ins Kernel_SharedBuffer:$row);
  let results = (outs VectorOfLengthAndType<[4], [I32]>:$result);
}

def Kernel_WgmmaOp : Kernel_Op<"wgmma", [AllTypesMatch<["c", "result"]>]> {
  let summary = "Starts a warpgroup's MMA, with `b` in shared memory";
  let description = [{
    `a` is in registers, or in shared memory in the layout of `b`. That layout has
    lines of `swizzle` bytes along K, 128 or 64, and `stride` bytes from one group
    of 8 lines to the next. The 16-byte chunk p of line n lies at p ^ (n % 8), or
    with 64 bytes at p ^ (n % 8 / 2). A group is aligned to its size, and the
    address is that of line 0's two chunks.

    With `transpose_b`, the lines of `b` run along N, and the groups of further
    columns follow one another.
  }];
  let arguments = (ins Kernel_MmaType:$kind,
                       AnyTypeOf<[VectorOfLengthAndType<[4], [I32]>, Kernel_SharedBuffer]>:$a,
                       Kernel_SharedBuffer:$b, VectorOfNonZeroRankOf<[F32]>:$c,
                       DefaultValuedAttr<I32Attr, "128">:$swizzle,
                       DefaultValuedAttr<I32Attr, "1024">:$stride, UnitAttr:$transpose_b);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = [{
    $kind operands attr-dict `:` type($a) `,` qualified(type($b)) `,` type($c)
  }];
  let hasVerifier = 1;
}

def Kernel_WgmmaFenceOp : Kernel_SyncOp<"wgmma_fence",
    "Orders register accesses before the `wgmma` ops that follow">;
def Kernel_WgmmaCommitOp : Kernel_SyncOp<"wgmma_commit",
    "Closes a group of `wgmma` ops">;
def Kernel_WgmmaWaitOp : Kernel_WaitGroupOp<"wgmma_wait",
    "Waits until at most `pending` groups of `wgmma` ops are in flight">;

// Asynchronous copies.

def Kernel_AsyncCopyOp : Kernel_GpuOp<"async_copy"> {
  let summary = "Starts copying 16 bytes to shared memory";
  let arguments = (ins Arg<Kernel_SharedBuffer, "", [MemWrite]>:$to,
                       Arg<Kernel_GlobalBuffer, "", [MemRead]>:$from);
}

def Kernel_AsyncCopyCommitOp : Kernel_SyncOp<"async_copy_commit",
    "Closes a group of `async_copy` ops">;
def Kernel_AsyncCopyWaitOp : Kernel_WaitGroupOp<"async_copy_wait",
    "Waits until at most `pending` groups of `async_copy` ops are in flight">;

def Kernel_BulkCopyOp : Kernel_GpuOp<"bulk_copy"> {
  let summary = "Starts a TMA copy to shared memory, which completes on an mbarrier";
  let arguments = (ins I1:$condition, Arg<Kernel_SharedBuffer, "", [MemWrite]>:$to,
                       Arg<Kernel_GlobalBuffer, "", [MemRead]>:$from, I32:$bytes,
                       Arg<Kernel_SharedBuffer, "", [MemRead, MemWrite]>:$barrier);
}

def Kernel_BulkPrefetchOp : Kernel_GpuOp<"bulk_prefetch"> {
  let summary = "Prefetches a multiple of 16 bytes into L2";
  let arguments = (ins I1:$condition, Kernel_GlobalBuffer:$from, I32:$bytes);
}

def Kernel_MbarrierInitOp : Kernel_GpuOp<"mbarrier_init"> {
  let summary = "Initialises an mbarrier whose phases take `arrivals` arrivals";
  let arguments = (ins Kernel_SharedBuffer:$barrier, I32:$arrivals);
}

def Kernel_FenceProxyAsyncOp : Kernel_SyncOp<"fence_proxy_async",
    "Makes writes to shared memory, such as new mbarriers, visible to the TMA unit">;

def Kernel_MbarrierArriveOp : Kernel_GpuOp<"mbarrier_arrive"> {
  let summary = "Arrives on an mbarrier; the phase then also waits for `bytes` copied bytes";
  let arguments = (ins I1:$condition, Kernel_SharedBuffer:$barrier, Optional<I32>:$bytes);
}

def Kernel_MbarrierWaitOp : Kernel_GpuOp<"mbarrier_wait"> {
  let summary = "Waits for the end of the mbarrier's phase with this parity";
  let arguments = (ins Kernel_SharedBuffer:$barrier, I32:$parity);
}
