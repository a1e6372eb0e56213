// DEFINE: %{fuse} = rlxc-opt %s --route-matmuls --fuse-ops
// RUN: %{fuse} --select-kernel-configs | FileCheck %s
// RUN: %{fuse} --select-kernel-configs=tune=matmul.shares=2 | FileCheck %s --check-prefix=TUNED

#tokens = #rlx.dim<tokens>
!rows = tensor<?x4096xf32, #tokens>
!weight = tensor<4096x4096xf32>

// The 16 fragments of a row go to 8 warps, two each.
// CHECK-LABEL: @decode
// CHECK: #rlx.gemv_config<tile_m = 1, tile_k = 256, split_k = 16, stages = 1, panels = 1, k_iterations = 1, n_iterations = 1>
func.func @decode() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !rows
  %w = rlx.weight "w" as <gguf_q4_k> in panels : !weight
  %y = rlx.dequant_matmul %x, %w : (!rows, !weight) -> !rows
  rlx.output "y" %y : !rows
  return
}

// A step of few tokens has only 64 output tiles, so it splits K.
// CHECK-LABEL: @prefill
// CHECK: #rlx.gemm_config<tile_m = 128, tile_n = 64, tile_k = 256, warps = 4, stages = 4, split_k = 4,
// TUNED: #rlx.gemm_config<{{.*}} split_k = 2,
func.func @prefill() attributes {rlx.bounds = {tokens = 128}} {
  %x = rlx.input "x" : !rows
  %w = rlx.weight "w" as <gguf_q4_k> in panels : !weight
  %y = rlx.dequant_matmul %x, %w : (!rows, !weight) -> !rows
  rlx.output "y" %y : !rows
  return
}
