// RUN: rlxc-opt %s --test-fill-weights --split-input-file --fold-constants | FileCheck %s

// A scaled weight becomes a weight, and the transpose after it stays a view.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[W:.*]] = rlx.weight "w.folded" as <f32> {anonymous} : tensor<2x3xf32>
// CHECK-NEXT: %[[T:.*]] = rlx.transpose %[[W]]
// CHECK-NEXT: rlx.output "y" %[[T]]
func.func @main() {
  %w = rlx.weight "w" as <f32> {test.values = array<f32: 1.0, 2.0>} : tensor<2x3xf32>
  %half = rlx.constant 0.5 : tensor<f32>
  %scaled = rlx.binary mul %w, %half : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
  %y = rlx.transpose %scaled {perm = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  rlx.output "y" %y : tensor<3x2xf32>
  return
}

// -----

// An outer matmul is cheaper to compute than to store.
// CHECK-LABEL: func.func @main
// CHECK: rlx.binary mul
func.func @main() {
  %row = rlx.weight "w" as <f32> {test.values = array<f32: 1.0, 2.0>} : tensor<64xf32>
  %column = rlx.reshape %row : tensor<64xf32> to tensor<64x1xf32>
  %y = rlx.binary mul %column, %row : (tensor<64x1xf32>, tensor<64xf32>) -> tensor<64x64xf32>
  rlx.output "y" %y : tensor<64x64xf32>
  return
}

// -----

// Adding zeros leaves their broadcast, and equal constants and ops merge.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[X:.*]] = rlx.input
// CHECK-NEXT: %[[A:.*]] = rlx.weight "a"
// CHECK-NEXT: %[[WIDE:.*]] = rlx.view %[[X]] at 0 by [0] : tensor<1xf32> to tensor<8xf32>
// CHECK-NEXT: %[[P:.*]] = rlx.binary mul %[[WIDE]], %[[A]]
// CHECK-NEXT: rlx.binary add %[[P]], %[[P]]
!v = tensor<8xf32>
func.func @main() {
  %x = rlx.input "x" : tensor<1xf32>
  %zeros = rlx.weight "zeros" as <f32> {test.values = array<f32: 0.0>} : !v
  %a = rlx.weight "a" as <f32> {anonymous, test.values = array<f32: 1.0, 2.0>} : !v
  %b = rlx.weight "b" as <f32> {anonymous, test.values = array<f32: 1.0, 2.0>} : !v
  %wide = rlx.binary add %x, %zeros : (tensor<1xf32>, !v) -> !v
  %p = rlx.binary mul %wide, %a : (!v, !v) -> !v
  %q = rlx.binary mul %wide, %b : (!v, !v) -> !v
  %y = rlx.binary add %p, %q : (!v, !v) -> !v
  rlx.output "y" %y : !v
  return
}
