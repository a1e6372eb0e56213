// RUN: rlxc-opt %s --defer-norm-scale | FileCheck %s

#tokens = #rlx.dim<tokens>
!rows = tensor<?x64xf32, #tokens>
!heads = tensor<?x2x64xf32, #tokens>
!angles = tensor<?x32xf32, #tokens>
!gamma = tensor<64xf32>
!weight = tensor<64x64xf32>
!cache = !rlx.kv_cache<heads 2, key 64, value 64, f16>

// Horizontally fused matmuls share one deferred scale.
// CHECK-LABEL: @matmuls
// CHECK: ^bb0(%[[X:.*]]: tensor<?x64xf32, #tokens>, %[[GAMMA:.*]]: tensor<64xf32>,
// CHECK-NEXT: %[[SCALE:.*]] = rlx.inverse_rms %[[X]]
// CHECK-NEXT: %[[UNSCALED:.*]] = rlx.binary mul %[[X]], %[[GAMMA]]
// CHECK-NEXT: %[[INPUT:.*]] = rlx.deferred_scale %[[UNSCALED]], %[[SCALE]]
// CHECK-COUNT-2: rlx.dequant_matmul %[[INPUT]]
func.func @matmuls(%input: !rows, %scale: !gamma, %matrix: !weight) {
  %results:2 = rlx.fusion matmul(%input, %scale, %matrix) : (!rows, !gamma, !weight) -> (!rows, !rows) {
  ^bb0(%x: !rows, %gamma: !gamma, %w: !weight):
    %normed = rlx.rms_norm %x, %gamma eps 1.0e-5 : !rows, !gamma
    %a = rlx.dequant_matmul %normed, %w : (!rows, !weight) -> !rows
    %b = rlx.dequant_matmul %normed, %w : (!rows, !weight) -> !rows
    rlx.yield %a, %b : !rows, !rows
  }
  return
}

// The scale passes through a rope, which is linear.
// CHECK-LABEL: @rope
// CHECK: %[[SCALE:.*]] = rlx.inverse_rms
// CHECK: %[[ROTATED:.*]] = rlx.rope
// CHECK-NEXT: %[[QUERIES:.*]] = rlx.deferred_scale %[[ROTATED]], %[[SCALE]]
// CHECK-NEXT: rlx.paged_attention %[[QUERIES]]
func.func @rope(%input: !heads, %scale: !gamma, %table: !angles, %state: !cache) {
  %result = rlx.fusion attention(%input, %scale, %table, %state) : (!heads, !gamma, !angles, !cache) -> !heads {
  ^bb0(%x: !heads, %gamma: !gamma, %angles: !angles, %cache: !cache):
    %normed = rlx.rms_norm %x, %gamma eps 1.0e-5 : !heads, !gamma
    %q = rlx.rope neox %normed, %angles, %angles : !heads, !angles
    %o = rlx.paged_attention %q, %cache scale 1.0 : (!heads, !cache) -> !heads
    rlx.yield %o : !heads
  }
  return
}

// It does not pass through relu.
// CHECK-LABEL: @nonlinear
// CHECK: rlx.rms_norm
// CHECK-NOT: rlx.deferred_scale
func.func @nonlinear(%input: !rows, %scale: !gamma, %matrix: !weight) {
  %result = rlx.fusion matmul(%input, %scale, %matrix) : (!rows, !gamma, !weight) -> !rows {
  ^bb0(%x: !rows, %gamma: !gamma, %w: !weight):
    %normed = rlx.rms_norm %x, %gamma eps 1.0e-5 : !rows, !gamma
    %positive = rlx.activation relu %normed : !rows
    %y = rlx.dequant_matmul %positive, %w : (!rows, !weight) -> !rows
    rlx.yield %y : !rows
  }
  return
}
