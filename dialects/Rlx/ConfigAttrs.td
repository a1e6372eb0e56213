// Kernel configurations. `select-kernel-configs` sets one on each fusion whose
// schedule has parameters, and emitters only read it. In a matmul, M counts
// activation rows, N weight rows and K the reduced columns.

def Rlx_GemvConfigAttr : Rlx_StructAttr<"GemvConfig", "gemv_config"> {
  let summary = "The schedule of a GEMV or small-M GEMM on a GPU";
  let description = [{
    | Parameter | Meaning |
    |---|---|
    | `tile_m` | Activation rows per block |
    | `tile_k` | Columns of one weight fragment |
    | `split_k` | Warps per block, which partition K |
    | `stages` | Fragments that a warp has in flight for each panel |
    | `panels` | Panels of 16 weight rows in flight for each matmul |
    | `k_iterations`, `n_iterations` | Trip counts of the loops over K and over further panels; one of them is 1 |
    | `prefetch_bytes` | How much of the fusion's `prefetch` weights it brings into L2 |
    | `min_blocks_per_sm` | Limits registers so that this many blocks fit; 0 for no limit |
  }];
  let parameters = (ins "int":$tile_m, "int":$tile_k, "int":$split_k, "int":$stages,
      "int":$panels, "int":$k_iterations, "int":$n_iterations,
      DefaultValuedParameter<"int64_t", "0">:$prefetch_bytes,
      DefaultValuedParameter<"int", "0">:$min_blocks_per_sm);
}

def Rlx_GemmConfigAttr : Rlx_StructAttr<"GemmConfig", "gemm_config"> {
  let summary = "The schedule of a tiled GEMM on a GPU";
  let description = [{
    | Parameter | Meaning |
    |---|---|
    | `tile_m`, `tile_n` | Activation rows per block, and weight rows per block for each matmul |
    | `tile_k` | Columns of one weight fragment |
    | `warps` | Warps per block that multiply |
    | `stages` | Stages of the shared-memory pipeline of activations |
    | `split_k` | The maximum number of blocks that partition one tile's K range |
    | `warp_partitions` | 2 if gate and up each get half of the warps, else 1 |
    | `chunks_per_stage` | 128-byte chunks of each activation row in a stage |
    | `weight_stages` | With `wgmma`: stages of the pipeline of weights, each of one fragment per panel |
    | `min_tile_m` | If not 0, a partly filled tile multiplies only this many rows, or more in steps of a quarter of `tile_m` |
    | `min_blocks_per_sm` | Limits registers so that this many blocks fit; 0 for no limit |
    | `split_k_rows`, `split_k_blocks` | With split-K, the grid has `split_k_blocks` blocks per column tile for every `split_k_rows` rows. A step with fewer rows divides them among fewer tiles |
  }];
  let parameters = (ins "int":$tile_m, "int":$tile_n, "int":$tile_k, "int":$warps,
      "int":$stages, "int":$split_k,
      DefaultValuedParameter<"int", "1">:$warp_partitions,
      DefaultValuedParameter<"int", "1">:$chunks_per_stage,
      DefaultValuedParameter<"int", "0">:$weight_stages,
      DefaultValuedParameter<"int", "0">:$min_tile_m,
      DefaultValuedParameter<"int", "0">:$min_blocks_per_sm,
      DefaultValuedParameter<"int", "0">:$split_k_rows,
      DefaultValuedParameter<"int", "0">:$split_k_blocks);
}

def Rlx_CpuMatMulConfigAttr : Rlx_StructAttr<"CpuMatMulConfig", "cpu_matmul_config"> {
  let summary = "The schedule of a GEMV or GEMM on a CPU";
  let description = [{
    A block computes `tile_m` activation rows by `tile_n` weight rows. The two
    lists have an entry for each distinct weight encoding, in order of first use:
    a GEMM keeps `register_rows` rows of accumulators in registers, and a GEMV
    prefetches `prefetch_bytes` ahead.
  }];
  let parameters = (ins "int":$tile_m, "int":$tile_n,
      OptionalParameter<"::mlir::DenseI64ArrayAttr">:$register_rows,
      OptionalParameter<"::mlir::DenseI64ArrayAttr">:$prefetch_bytes);
}

def Rlx_AttentionPhase : Rlx_Enum<"AttentionPhase", "unit of work in attention", [
  ["Decode", "decode"], ["Prefill", "prefill"]]> {
  let genSpecializedAttr = 0;
}

def Rlx_AttentionConfigAttr : Rlx_StructAttr<"AttentionConfig", "attention_config"> {
  let summary = "The schedule of attention";
  let description = [{
    | Parameter | Meaning |
    |---|---|
    | `phase` | `decode` gives a block one token, and `prefill` consecutive tokens |
    | `tile_m`, `tile_n` | Query rows and keys that are multiplied at once |
    | `warps` | Warps per block that multiply; 1 on a CPU |
    | `stages` | Stages of the pipeline that loads keys and values |
    | `split_kv` | The maximum number of blocks that partition one token's keys |
    | `tiles_per_split` | A further block is used for every so many key tiles |
    | `max_total_splits` | If not 0, the step's tokens divide this many blocks per head in proportion to their keys |
  }];
  let parameters = (ins EnumParameter<Rlx_AttentionPhase>:$phase, "int":$tile_m,
      "int":$tile_n, "int":$warps, "int":$stages, "int":$split_kv,
      DefaultValuedParameter<"int", "1">:$tiles_per_split,
      DefaultValuedParameter<"int", "0">:$max_total_splits);
}

def Rlx_MixedAttentionConfigAttr
    : Rlx_StructAttr<"MixedAttentionConfig", "mixed_attention_config"> {
  let summary = "The schedules of attention in a step that mixes decode and prefill";
  let description = [{
    The kernel of `prefill` takes the step's tiles, and that of `decode` its runs of
    one token. Without `decode`, the first takes those too.
  }];
  let parameters = (ins "AttentionConfigAttr":$prefill,
      OptionalParameter<"AttentionConfigAttr">:$decode);
}

def Rlx_GatedDeltaConfigAttr : Rlx_StructAttr<"GatedDeltaConfig", "gated_delta_config"> {
  let summary = "The schedule of the gated delta rule on a GPU";
  let description = [{
    A `tile_m` of 1 selects the recurrent kernel, which has `warps` warps. With 16,
    the chunked form prepares each chunk with `warps` warps, `min_blocks_per_sm`
    blocks to an SM, and scans the chunks with `scan_warps`. Runs of one token
    still take the recurrent kernel, with `decode_warps`.
  }];
  let parameters = (ins "int":$tile_m, "int":$warps,
      DefaultValuedParameter<"int", "0">:$scan_warps,
      DefaultValuedParameter<"int", "0">:$min_blocks_per_sm,
      DefaultValuedParameter<"int", "0">:$decode_warps);
}
