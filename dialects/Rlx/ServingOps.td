// What serving a language model adds to a plain graph. These ops read the
// step's ragged batch: each token's sequence and position, and the page table.

def Rlx_StateOp : Rlx_Op<"state", [Pure, Rlx_Source]> {
  let summary = "Memory that a context keeps between steps";
  let description = [{
    ```mlir
    %cache = rlx.state "blk.0.kv" : !rlx.kv_cache<heads 4, key 64, value 64, f16>
    ```
  }];
  let arguments = (ins StrAttr:$name);
  let results = (outs Rlx_StateTypeInterface:$result);
  let assemblyFormat = "$name attr-dict `:` qualified(type($result))";
}

def Rlx_KvStoreOp : Rlx_Op<"kv_store", [MemoryEffects<[MemWrite]>,
    AllTypesMatch<["cache", "result"]>, Rlx_AppliesDeferredScale,
    Rlx_FusionRoot<"KvStore">]> {
  let summary = "Writes each token's key and value at its position, in place";
  let description = [{
    ```mlir
    %new = rlx.kv_store %cache, %k, %v : !cache, tensor<?x4x64xf32, #tokens>, tensor<?x4x64xf32, #tokens>
    ```
  }];
  let arguments = (ins Rlx_KvCache:$cache, 3DTensorOf<[F32]>:$keys,
                       3DTensorOf<[F32]>:$values);
  let results = (outs Rlx_KvCache:$result);
  let assemblyFormat =
      "operands attr-dict `:` qualified(type($cache)) `,` type($keys) `,` type($values)";
  let hasVerifier = 1;
}

def Rlx_PagedAttentionOp : Rlx_InferredOp<"paged_attention", [MemoryEffects<[MemRead]>,
    Rlx_AppliesDeferredScale, Rlx_FusionRoot<"Attention">]> {
  let summary = "Causal attention of each token over its sequence's KV cache";
  let description = [{
    Consecutive query heads share a KV head. The queries are those of every token,
    or with `#outputs` rows those of the tokens whose logits are requested.

    | Operand or attribute | Meaning |
    |---|---|
    | `scale` | Multiplies each query-key product |
    | `window` | Position p attends to positions p - `window` + 1 to p; 0 means all up to p |
    | `softcap` | Replaces each score s by `softcap` * tanh(s / `softcap`) |
    | `sinks` | One logit per query head that joins the softmax and has no value |

    ```mlir
    %o = rlx.paged_attention %q, %cache scale 0.125
        : (tensor<?x8x64xf32, #tokens>, !cache) -> tensor<?x8x64xf32, #tokens>
    ```
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$queries, Rlx_KvCache:$cache,
                       Optional<1DTensorOf<[F32]>>:$sinks, F32Attr:$scale,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$window,
                       OptionalAttr<F32Attr>:$softcap);
  let results = (outs Rlx_Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$queries, "::mlir::Value":$cache,
                                 "float":$scale, "int64_t":$window), [{
    build($_builder, $_state, queries, cache, ::mlir::Value(), ::llvm::APFloat(scale),
          window, ::mlir::FloatAttr());
  }]>];
  let assemblyFormat = [{
    operands `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Rlx_GatedDeltaOp : Rlx_Op<"gated_delta", [MemoryEffects<[MemRead, MemWrite]>,
    AllTypesMatch<["decay", "beta"]>, AllTypesMatch<["gate", "result"]>,
    Rlx_FusionRoot<"GatedDelta">]> {
  let summary = "Gated DeltaNet, between its input and output projections";
  let description = [{
    A causal convolution with `conv_weight`, [kernel size, channels], and SiLU turn `qkv`
    into queries, keys and values. Each query q and key k is divided by
    sqrt(its sum of squares + `key_eps`). Then each value head, with its matrix S
    of zeros at position 0, takes its sequence's tokens in order:

        S = S * exp(decay)
        S = S + beta * (v - S k) k'
        result = rms_norm(S q / sqrt(key size), gamma, eps) * gate

    Consecutive value heads share a key head. With `cyclic`, value head h has
    key head h % key heads instead. The state changes in place.

    ```mlir
    %y = rlx.gated_delta %state, %qkv, %conv_weight, %decay, %beta, %gamma, %gate
        {eps = 1.0e-6 : f32, key_eps = 1.0e-6 : f32} : (...) -> tensor<?x4096xf32, #tokens>
    ```
  }];
  let arguments = (ins Rlx_DeltaState:$state, 2DTensorOf<[F32]>:$qkv,
                       2DTensorOf<[F32]>:$conv_weight, 2DTensorOf<[F32]>:$decay,
                       2DTensorOf<[F32]>:$beta, 1DTensorOf<[F32]>:$gamma,
                       2DTensorOf<[F32]>:$gate, F32Attr:$eps, F32Attr:$key_eps,
                       UnitAttr:$cyclic);
  let results = (outs Rlx_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Rlx_SampleOp : Rlx_Op<"sample", [MemoryEffects<[MemWrite]>, Rlx_FusionRoot<"Sample">]> {
  let summary = "Samples a token from each row of logits, as the next step's input";
  let description = [{
    A target without a sampling kernel drops it, and the runtime samples.

    ```mlir
    rlx.sample %logits : tensor<?x512xf32, #outputs>
    ```
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$logits);
  let assemblyFormat = "$logits attr-dict `:` type($logits)";
}
