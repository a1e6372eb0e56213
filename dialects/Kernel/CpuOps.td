// Ops of a CPU thread.

def Kernel_Dot : Kernel_Enum<"Dot", "element types of a dot product", [
  ["U8Pairs", "u8_pairs"], ["U8", "u8"], ["S8", "s8"], ["I16", "i16"]]>;

def Kernel_DotOp : Kernel_Op<"dot", [Pure, SameOperandsAndResultType]> {
  let summary = "In each lane, the dot product of two packed words, plus c";
  let description = [{
    | Kind | Elements of `a` | Elements of `b` | Accumulators |
    |---|---|---|---|
    | `u8`, `s8` | Four unsigned, or signed, bytes | Four signed bytes | One of 32 bits |
    | `u8_pairs` | Four unsigned bytes | Four signed bytes | Two of 16 bits, which must not overflow |
    | `i16` | Two signed halves | Two signed halves | One of 32 bits |
  }];
  let arguments = (ins Kernel_Dot:$kind, VectorOfNonZeroRankOf<[I32]>:$a, VectorOfNonZeroRankOf<[I32]>:$b,
                       VectorOfNonZeroRankOf<[I32]>:$c);
  let results = (outs VectorOfNonZeroRankOf<[I32]>:$result);
  let assemblyFormat = "$kind operands attr-dict `:` type($result)";
}
