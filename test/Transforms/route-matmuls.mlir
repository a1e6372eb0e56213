// RUN: rlxc-opt %s --route-matmuls | FileCheck %s

#tokens = #rlx.dim<tokens>
!x = tensor<?x256xf32, #tokens>
!w = tensor<256x256xf32>

// CHECK-LABEL: @decode
// CHECK-NOT: rlx.pack_activations
// CHECK: route matvec_int8
// CHECK: route matvec_float
func.func @decode() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %a = rlx.weight "a" as <gguf_q4_k> in panels : !w
  %b = rlx.weight "b" as <f16> in panels : !w
  %0 = rlx.dequant_matmul %x, %a : (!x, !w) -> !x
  %1 = rlx.dequant_matmul %x, %b : (!x, !w) -> !x
  return
}

// Quantised weights share a packed input. Small F32 weights keep f32 arithmetic.
// CHECK-LABEL: @prefill
// CHECK: %[[X:.*]] = rlx.input
// CHECK: %[[PACKED:.*]] = rlx.pack_activations %[[X]] : {{.*}}<element = f16, tile_m = 64, interleaved = true>
// CHECK-COUNT-2: rlx.dequant_matmul %[[PACKED]], {{.*}}route matmul_tiled
// CHECK: rlx.pack_activations %[[X]] : {{.*}}<element = bf16, tile_m = 64, interleaved = false>
// CHECK: rlx.dequant_matmul %[[X]], {{.*}}route matvec_float
func.func @prefill() {
  %x = rlx.input "x" : !x
  %a = rlx.weight "a" as <gguf_q4_k> in panels : !w
  %b = rlx.weight "b" as <gguf_q6_k> in panels : !w
  %c = rlx.weight "c" as <bf16> in panels : !w
  %d = rlx.weight "d" as <f32> in panels : !w
  %0 = rlx.dequant_matmul %x, %a : (!x, !w) -> !x
  %1 = rlx.dequant_matmul %x, %b : (!x, !w) -> !x
  %2 = rlx.dequant_matmul %x, %c : (!x, !w) -> !x
  %3 = rlx.dequant_matmul %x, %d : (!x, !w) -> !x
  return
}
