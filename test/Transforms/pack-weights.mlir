// RUN: rlxc-opt %s --test-fill-weights --pack-matmuls | FileCheck %s --check-prefix=PANELS
// RUN: rlxc-opt %s --test-fill-weights --pack-matmuls --pack-ternary | FileCheck %s --check-prefix=TERNARY
// RUN: rlxc-opt %s --test-fill-weights --pack-matmuls --pack-q8 | FileCheck %s --check-prefix=Q8
// RUN: rlxc-opt %s --test-fill-weights --pack-matmuls --pack-ternary --unfold-weights | FileCheck %s --check-prefix=ROWS

// One weight serves a matmul and a lookup, which undoes the stored order.
// PANELS: %[[W:.*]] = rlx.weight "w" as <f32> in panels : tensor<8x300xf32>
// PANELS: %[[TABLE:.*]] = rlx.transpose %[[W]]
// PANELS: rlx.dequant_matmul %{{.*}}, %[[W]]
// PANELS: rlx.gather %[[TABLE]]

// Its rows are padded, and the matmul's input with them.
// TERNARY: %[[WIDE:.*]] = rlx.concat {{.*}} -> tensor<2x512xf32>
// TERNARY: %[[W:.*]] = rlx.weight "w" as <gguf_tq2_0> in panels {{.*}} : tensor<8x512xf32>
// TERNARY: rlx.view %[[W]] at 0 by [512, 1] : tensor<8x512xf32> to tensor<8x300xf32>
// TERNARY: rlx.dequant_matmul %[[WIDE]], %[[W]] precision f32
// TERNARY: rlx.weight "dense" as <f32> in panels {note = "not ternary"}

// Q8: rlx.weight "w" as <gguf_q8_0> in panels {{.*}} : tensor<8x320xf32>
// Q8: rlx.weight "dense" as <f32> in panels {note = "its rows are too short for Q8_0 to be smaller"}

// ROWS: rlx.weight "w" {{.*}} table_shape = array<i64: 300, 8>
// ROWS: rlx.weight "dense" {{.*}} table_shape = array<i64: 8, 4>
func.func @main() {
  %x = rlx.input "x" : tensor<2x300xf32>
  %w = rlx.weight "w" as <f32> {test.values = array<f32: 0.5, 0.0, -0.5>} : tensor<300x8xf32>
  %h = rlx.matmul %x, %w : (tensor<2x300xf32>, tensor<300x8xf32>) -> tensor<2x8xf32>
  %dense = rlx.weight "dense" as <f32> {test.values = array<f32: 1.0, 2.0, 3.0>} : tensor<4x8xf32>
  %t = rlx.transpose %dense {perm = array<i64: 1, 0>} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %y = rlx.matmul %h, %t : (tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
  rlx.output "y" %y : tensor<2x4xf32>
  %ids = rlx.input "ids" : tensor<5xi32>
  %rows = rlx.gather %w, %ids : (tensor<300x8xf32>, tensor<5xi32>) -> tensor<5x8xf32>
  rlx.output "rows" %rows : tensor<5x8xf32>
  return
}
