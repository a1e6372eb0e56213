// RUN: rlxc-opt %S/../Dialect/Rlx/language-model.mlir --pack-matmuls --specialise-programs \
// RUN:   --drop-unused-rows | FileCheck %s

// Every token of a decode step may need logits, so nothing moves.
// CHECK-LABEL: @main_tokens1_outputs1
// CHECK: rlx.paged_attention
// CHECK: rlx.dequant_matmul {{.*}}#tokens>{{$}}

// CHECK-LABEL: @main_outputs1
// CHECK: %[[MIXED:.*]] = rlx.paged_attention
// CHECK-NOT: rlx.dequant_matmul
// CHECK: rlx.gather %[[MIXED]]
// CHECK-NOT: rlx.dequant_matmul {{.*}}#tokens
// CHECK: rlx.output "logits"
