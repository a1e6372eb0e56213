// RUN: rlxc-opt %s --route-matmuls --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s

!rows = tensor<800000x16xf32>
!image = tensor<2x70000x16xf32>

// CUDA allows 65,535 blocks along y and z.
// CHECK-DAG: @matvec_float_0({{.*}}) grid <100000>, <1>, <1>
// CHECK-DAG: @norm_0({{.*}}) grid <70000>, <2>, <1>
func.func @main() {
  %x = rlx.input "x" : !rows
  %w = rlx.weight "w" as <f32> in panels : tensor<16x16xf32>
  %y = rlx.dequant_matmul %x, %w : (!rows, tensor<16x16xf32>) -> !rows
  rlx.output "y" %y : !rows
  %a = rlx.input "a" : !image
  %gamma = rlx.weight "gamma" as <f32> : tensor<16xf32>
  %b = rlx.rms_norm %a, %gamma eps 1.0e-5 : !image, tensor<16xf32>
  rlx.output "b" %b : !image
  return
}
