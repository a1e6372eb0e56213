// RUN: rlxc-opt %S/../Dialect/Rlx/language-model.mlir --pack-matmuls --specialise-programs \
// RUN:   --route-matmuls --fuse-ops | grep -oE '@main[a-z0-9_]*|rlx.fusion [a-z_]+' \
// RUN:   | FileCheck %s --check-prefix=LAYER
// RUN: rlxc-opt %s --route-matmuls --fuse-ops | FileCheck %s

// A decode step has five kernels a layer, one before and two fusions after.
// LAYER-LABEL: @main_tokens1_outputs1
// LAYER-NEXT: loop
// LAYER-NEXT: matmul
// LAYER-NEXT: attention
// LAYER-NEXT: matmul
// LAYER-NEXT: matmul
// LAYER-NEXT: matmul
// LAYER-NEXT: matmul
// LAYER-NEXT: sample
// LAYER-NEXT: @main_tokens16_outputs1

#tokens = #rlx.dim<tokens>
!x = tensor<?x32xf32, #tokens>
!w = tensor<32x32xf32>

// The norm's scale cannot be deferred through relu, so it takes a pass of its own,
// which a matmul of one row can make.
// CHECK-LABEL: @norm_before_relu
// CHECK: rlx.fusion matmul
// CHECK: rlx.rms_norm
// CHECK-NEXT: rlx.activation relu
// CHECK-NEXT: rlx.dequant_matmul
func.func @norm_before_relu() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %g = rlx.weight "g" as <f32> : tensor<32xf32>
  %w = rlx.weight "w" as <gguf_q8_0> in panels : !w
  %n = rlx.rms_norm %x, %g eps 1.0e-5 : !x, tensor<32xf32>
  %r = rlx.activation relu %n : !x
  %y = rlx.dequant_matmul %r, %w : (!x, !w) -> !x
  rlx.output "y" %y : !x
  return
}

// The sum needs the second matmul, which needs the first: it joins the second.
// CHECK-LABEL: @no_cycle
// CHECK: rlx.fusion matmul
// CHECK-NOT: rlx.binary
// CHECK: rlx.fusion matmul
// CHECK: rlx.binary add
// CHECK-NEXT: rlx.yield
func.func @no_cycle() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %w = rlx.weight "w" as <gguf_q8_0> in panels : !w
  %a = rlx.dequant_matmul %x, %w : (!x, !w) -> !x
  %b = rlx.dequant_matmul %a, %w : (!x, !w) -> !x
  %y = rlx.binary add %a, %b : (!x, !x) -> !x
  rlx.output "y" %y : !x
  return
}
