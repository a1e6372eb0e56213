// RUN: rlxc-opt %s --split-input-file --test-fill-weights --detect-outliers -o %t
// RUN: rlxc-opt %t --split-input-file --route-matmuls | FileCheck %s --check-prefix=CUDA
// RUN: rlxc-opt %t --split-input-file --route-matmuls=target=cpu:x86-64-v4-vnni | FileCheck %s --check-prefix=CPU

!rows = tensor<?x32xf32, #rlx.dim<outputs>>

// One norm weight in eight is 20 times the others.
// CUDA: route matvec_dequant {outliers
// CPU: #rlx.block_layout<bits = 16, block_size = 32>
func.func @main() attributes {rlx.bounds = {outputs = 1}} {
  %x = rlx.input "x" : !rows
  %gamma = rlx.weight "spiky" as <f32> {test.values = array<f32: 1.0, 1.0, 1.0, -20.0, 1.0, 1.0, 1.0, 1.0>} : tensor<32xf32>
  %normed = rlx.layer_norm %x, %gamma eps 1.0e-5 : !rows, tensor<32xf32>
  %biased = rlx.binary add %normed, %gamma : (!rows, tensor<32xf32>) -> !rows
  %w = rlx.weight "head" as <gguf_q8_0> in panels : tensor<32x32xf32>
  %logits = rlx.dequant_matmul %biased, %w : (!rows, tensor<32x32xf32>) -> !rows
  rlx.output "logits" %logits : !rows
  return
}

// -----

!rows = tensor<?x32xf32, #rlx.dim<outputs>>

// CUDA: route matvec_int8 {route_reason
// CPU: #rlx.block_layout<bits = 8, block_size = 32>
func.func @main() attributes {rlx.bounds = {outputs = 1}} {
  %x = rlx.input "x" : !rows
  %gamma = rlx.weight "smooth" as <f32> {test.values = array<f32: 1.0, 4.0, 0.01, 1.0>} : tensor<32xf32>
  %normed = rlx.rms_norm %x, %gamma eps 1.0e-5 : !rows, tensor<32xf32>
  %w = rlx.weight "head" as <gguf_q8_0> in panels : tensor<32x32xf32>
  %logits = rlx.dequant_matmul %normed, %w : (!rows, tensor<32x32xf32>) -> !rows
  rlx.output "logits" %logits : !rows
  return
}
