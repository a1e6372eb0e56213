// RUN: rlxc-opt %s --fold-constants | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = rlx.input "x"
// CHECK-NEXT: %[[FLAT:.*]] = rlx.reshape %[[X]] : tensor<2x3x4xf32> to tensor<24xf32>
// CHECK-NEXT: rlx.output "reshapes" %[[FLAT]]
// CHECK-NEXT: %[[COMPOSED:.*]] = rlx.transpose %[[X]] {perm = array<i64: 2, 0, 1>}
// CHECK-NEXT: rlx.output "transposes" %[[COMPOSED]]
// CHECK-NEXT: rlx.output "identity" %[[X]]
func.func @main() {
  %x = rlx.input "x" : tensor<2x3x4xf32>
  %matrix = rlx.reshape %x : tensor<2x3x4xf32> to tensor<6x4xf32>
  %flat = rlx.reshape %matrix : tensor<6x4xf32> to tensor<24xf32>
  rlx.output "reshapes" %flat : tensor<24xf32>
  %swapped = rlx.transpose %x {perm = array<i64: 0, 2, 1>} : (tensor<2x3x4xf32>) -> tensor<2x4x3xf32>
  %rotated = rlx.transpose %swapped {perm = array<i64: 1, 0, 2>} : (tensor<2x4x3xf32>) -> tensor<4x2x3xf32>
  rlx.output "transposes" %rotated : tensor<4x2x3xf32>
  %restored = rlx.transpose %swapped {perm = array<i64: 0, 2, 1>} : (tensor<2x4x3xf32>) -> tensor<2x3x4xf32>
  %same = rlx.cast %restored : tensor<2x3x4xf32> to tensor<2x3x4xf32>
  rlx.output "identity" %same : tensor<2x3x4xf32>
  return
}
