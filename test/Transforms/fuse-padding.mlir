// RUN: rlxc-opt %s --fuse-ops=target=cpu | FileCheck %s

!x = tensor<64x16xf32>
!edge = tensor<8x16xf32>
!padded = tensor<80x16xf32>

// A loop that reads each value a few times tests for the padding itself.
// CHECK-LABEL: @small
// CHECK: rlx.concat
// CHECK-NEXT: rlx.view
// CHECK-NEXT: rlx.reduce
func.func @small() {
  %x = rlx.input "x" : !x
  %zeros = rlx.constant 0.0 : !edge
  %padded = rlx.concat %zeros, %x, %zeros {axis = 0} : (!edge, !x, !edge) -> !padded
  %windows = rlx.view %padded at 0 by [16, 16, 1] : !padded to tensor<78x3x16xf32>
  %y = rlx.reduce add %windows {axis = 1} : (tensor<78x3x16xf32>) -> tensor<78x1x16xf32>
  rlx.output "y" %y : tensor<78x1x16xf32>
  return
}

// For more reads, a copy is cheaper.
// CHECK-LABEL: @large
// CHECK: rlx.concat
// CHECK-NEXT: rlx.yield
func.func @large() {
  %x = rlx.input "x" : !x
  %zeros = rlx.constant 0.0 : !edge
  %padded = rlx.concat %zeros, %x, %zeros {axis = 0} : (!edge, !x, !edge) -> !padded
  %windows = rlx.view %padded at 0 by [16, 16, 1] : !padded to tensor<64x17x16xf32>
  %y = rlx.reduce add %windows {axis = 1} : (tensor<64x17x16xf32>) -> tensor<64x1x16xf32>
  rlx.output "y" %y : tensor<64x1x16xf32>
  return
}
