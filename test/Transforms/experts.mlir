// RUN: rlxc-opt %s --route-matmuls --fuse-ops | FileCheck %s

#tokens = #rlx.dim<tokens>
!x = tensor<?x256xf32, #tokens>
!h = tensor<?x2x256xf32, #tokens>
!c = tensor<?x2x!rlx.assignment<8, 1>, #tokens>
!w = tensor<2048x256xf32>

// Each assignment is a GEMV, and the last matmul reduces over the experts.
// CHECK-LABEL: @decode
// CHECK: %[[ASSIGNMENTS:.*]] = rlx.fusion choose
// CHECK: rlx.fusion matmul({{.*}}%[[ASSIGNMENTS]]
// CHECK: rlx.moe_weights
// CHECK: rlx.fusion matmul({{.*}}%[[ASSIGNMENTS]]
// CHECK: rlx.grouped_matmul_reduce {{.*}} route matvec_int8
func.func @decode() attributes {rlx.bounds = {tokens = 4}} {
  %x = rlx.input "x" : !x
  %s = rlx.input "scores" : tensor<?x8xf32, #tokens>
  %up = rlx.weight "up" as <gguf_q4_k> in panels : !w
  %down = rlx.weight "down" as <gguf_q4_k> in panels : !w
  %c = rlx.moe_topk %s : (tensor<?x8xf32, #tokens>) -> !c
  %h = rlx.grouped_matmul %x, %up, %c : (!x, !w, !c) -> !h
  %p = rlx.moe_weights %c : (!c) -> tensor<?x2x1xf32, #tokens>
  %g = rlx.binary mul %h, %p : (!h, tensor<?x2x1xf32, #tokens>) -> !h
  %y = rlx.grouped_matmul_reduce %g, %down, %c : (!h, !w, !c) -> !x
  rlx.output "y" %y : !x
  return
}

// With more assignments than experts, they are sorted, and the reduction is a loop.
// CHECK-LABEL: @prefill
// CHECK: %[[GROUPS:.*]] = rlx.fusion group{{.*}}!rlx.assignment<8, 16>
// CHECK: rlx.fusion stage({{.*}}%[[GROUPS]]
// CHECK: rlx.fusion matmul({{.*}}%[[GROUPS]]
// CHECK: route matmul_tiled
// CHECK: rlx.fusion loop
// CHECK: rlx.reduce add
func.func @prefill() attributes {rlx.bounds = {tokens = 5}} {
  %h = rlx.input "h" : !h
  %s = rlx.input "scores" : tensor<?x8xf32, #tokens>
  %down = rlx.weight "down" as <gguf_q4_k> in panels : !w
  %c = rlx.moe_topk %s : (tensor<?x8xf32, #tokens>) -> !c
  %y = rlx.grouped_matmul_reduce %h, %down, %c : (!h, !w, !c) -> !x
  rlx.output "y" %y : !x
  return
}
