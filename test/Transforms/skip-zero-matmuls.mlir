// RUN: rlxc-opt %s --test-fill-weights --skip-zero-matmuls | FileCheck %s

// An untrained LoRA goes whole. A weight with one other value stays.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[X:.*]] = rlx.input
// CHECK-NEXT: %[[W:.*]] = rlx.weight "w"
// CHECK-NEXT: %[[Y:.*]] = rlx.matmul %[[X]], %[[W]]
// CHECK-NEXT: rlx.output "y" %[[Y]]
!x = tensor<3x4xf32>
func.func @main() {
  %x = rlx.input "x" : !x
  %w = rlx.weight "w" as <f32> {test.values = array<f32: 0.0, 0.0, 0.0, 0.0, 0.0, 1.0>} : tensor<4x4xf32>
  %a = rlx.weight "a" as <f32> {test.values = array<f32: 1.0, 2.0>} : tensor<4x2xf32>
  %b = rlx.weight "b" as <f32> {test.values = array<f32: 0.0>} : tensor<4x2xf32>
  %base = rlx.matmul %x, %w : (!x, tensor<4x4xf32>) -> !x
  %low = rlx.matmul %x, %a : (!x, tensor<4x2xf32>) -> tensor<3x2xf32>
  %t = rlx.transpose %b {perm = array<i64: 1, 0>} : (tensor<4x2xf32>) -> tensor<2x4xf32>
  %high = rlx.matmul %low, %t : (tensor<3x2xf32>, tensor<2x4xf32>) -> !x
  %gated = rlx.binary mul %high, %x : (!x, !x) -> !x
  %y = rlx.binary add %base, %gated : (!x, !x) -> !x
  rlx.output "y" %y : !x
  return
}
