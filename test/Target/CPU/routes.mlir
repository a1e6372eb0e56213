// RUN: rlxc-opt %s --route-matmuls=target=cpu:x86-64-v3 | FileCheck %s -DQ8=16
// RUN: rlxc-opt %s --route-matmuls=target=cpu:x86-64-v4-vnni | FileCheck %s -DQ8=8
// RUN: rlxc-opt %s --route-matmuls=target=cpu:aarch64-dot | FileCheck %s -DQ8=8

#tokens = #rlx.dim<tokens>
!x = tensor<?x256xf32, #tokens>
!w = tensor<256x256xf32>

// CHECK-LABEL: @formats
func.func @formats(%x: !x) {
  %q8 = rlx.weight "a" as <gguf_q8_0> in panels : !w
  %q4 = rlx.weight "b" as <gguf_q4_0> in panels : !w
  %f16 = rlx.weight "c" as <f16> in panels : !w
  // CHECK: rlx.pack_activations {{.*}}<bits = [[Q8]], block_size = 32>
  // CHECK-NEXT: route matmul
  %0 = rlx.dequant_matmul %x, %q8 : (!x, !w) -> !x
  // CHECK: rlx.pack_activations {{.*}}<bits = 8, block_size = 32>
  %1 = rlx.dequant_matmul %0, %q4 : (!x, !w) -> !x
  // CHECK: rlx.pack_activations {{.*}}<bits = 32, block_size = 32>
  %2 = rlx.dequant_matmul %1, %f16 : (!x, !w) -> !x
  return
}

// CHECK-LABEL: @k_quants_share_their_input
func.func @k_quants_share_their_input(%x: !x) attributes {rlx.bounds = {tokens = 1}} {
  %q4 = rlx.weight "a" as <gguf_q4_k> in panels : !w
  %q6 = rlx.weight "b" as <gguf_q6_k> in panels : !w
  // CHECK: %[[X:.*]] = rlx.pack_activations {{.*}}<bits = 8, block_size = 256>
  // CHECK-COUNT-2: rlx.dequant_matmul %[[X]], {{.*}}route matvec
  %0 = rlx.dequant_matmul %x, %q4 : (!x, !w) -> !x
  %1 = rlx.dequant_matmul %x, %q6 : (!x, !w) -> !x
  return
}
