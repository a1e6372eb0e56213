def Rlx_KernelConfig : AnyAttrOf<[Rlx_GemvConfigAttr, Rlx_GemmConfigAttr,
    Rlx_CpuMatMulConfigAttr, Rlx_AttentionConfigAttr, Rlx_MixedAttentionConfigAttr,
    Rlx_GatedDeltaConfigAttr]>;

def Rlx_FusionOp : Rlx_Op<"fusion", [IsolatedFromAbove, RecursiveMemoryEffects,
    SingleBlock, AttrSizedOperandSegments]> {
  let summary = "Ops that one emitter compiles together";
  let description = [{
    Only `inputs` and results are in memory. A matmul fusion may name weights of
    later fusions in `prefetch`, whose first bytes its kernel brings into L2.
    `config` holds the parameters of its schedule.

    ```mlir
    %y = rlx.fusion loop(%x) : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%a: tensor<8xf32>):
      %b = rlx.activation relu %a : tensor<8xf32>
      rlx.yield %b : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Rlx_FusionKind:$kind, Variadic<AnyType>:$inputs,
                       Variadic<AnyStaticShapeTensor>:$prefetch,
                       OptionalAttr<Rlx_KernelConfig>:$config);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $kind `` `(` $inputs `)` (`prefetch` `(` $prefetch^ `:` type($prefetch) `)`)?
    attr-dict `:` functional-type($inputs, $results) $region
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Rlx_YieldOp : Rlx_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "The results of a fusion";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
