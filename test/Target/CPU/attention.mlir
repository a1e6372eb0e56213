// DEFINE: %{t} = target=cpu:x86-64-v3
// RUN: rlxc-opt %s --specialise-programs=%{t} --fuse-ops=%{t} --defer-norm-scale --select-kernel-configs=%{t} --emit-kernels=%{t} | FileCheck %s

// One token's pages are shared out, so that 2 heads make 16 blocks. A page has
// 2 heads of 64 positions of 24 keys and, padded, 32 values.
// CHECK-LABEL: plan.program "main_tokens1_outputs1"
// CHECK: plan.buffer state "kv" <14336 * Pages>
// CHECK: @kv_store_0({{.*}}) grid <2>, <1 * Tokens ceildiv 16>
// CHECK: @attention_0({{.*}}) grid <2>, <1 * Spans>, <8>
// CHECK: @merge_0({{.*}}) grid <2>

// CHECK-LABEL: plan.program "main_outputs1"
// CHECK: @kv_store_0
// CHECK: @attention_1({{.*}}) grid <2>, <1 * Spans>, <1>
// CHECK-NOT: @merge
#tokens = #rlx.dim<tokens>
!q = tensor<?x6x24xf32, #tokens>
!kv = tensor<?x2x24xf32, #tokens>
func.func @main() {
  %q = rlx.input "q" : !q
  %k = rlx.input "k" : !kv
  %v = rlx.input "v" : !kv
  %state = rlx.state "kv" : !rlx.kv_cache<heads 2, key 24, value 24, f16>
  %cache = rlx.kv_store %state, %k, %v : !rlx.kv_cache<heads 2, key 24, value 24, f16>, !kv, !kv
  %o = rlx.paged_attention %q, %cache scale 0.25 : (!q, !rlx.kv_cache<heads 2, key 24, value 24, f16>) -> !q
  rlx.output "o" %o : !q
  return
}
