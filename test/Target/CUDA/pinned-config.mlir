// RUN: rlxc-opt %s --split-input-file --verify-diagnostics --select-kernel-configs --emit-kernels | FileCheck %s

!rows = tensor<?x4096xf32, #rlx.dim<tokens>>
!weight = tensor<4096x4096xf32>

// The cost model would choose 8 warps and one panel per block.
// CHECK: func.func @matvec_int8_0({{.*}} kernel.threads = 128
// CHECK: plan.dispatch "w" @matvec_int8_0({{.*}}) grid <128>
func.func @main() attributes {rlx.bounds = {tokens = 1}} {
  %input = rlx.input "x" : !rows
  %matrix = rlx.weight "w" as <gguf_q4_k> in panels : !weight
  %result = rlx.fusion matmul(%input, %matrix) {config = #rlx.gemv_config<
      tile_m = 1, tile_k = 256, split_k = 4, stages = 1, panels = 2, k_iterations = 4, n_iterations = 1>}
      : (!rows, !weight) -> !rows {
  ^bb0(%x: !rows, %w: !weight):
    %y = rlx.dequant_matmul %x, %w route matvec_int8 : (!rows, !weight) -> !rows
    rlx.yield %y : !rows
  }
  rlx.output "y" %result : !rows
  return
}

// -----

!rows = tensor<?x4096xf32, #rlx.dim<tokens>>
!weight = tensor<4096x4096xf32>

// expected-error @below {{k_iterations * stages * split_k >= 16}}
module {
  func.func @main() attributes {rlx.bounds = {tokens = 1}} {
    %input = rlx.input "x" : !rows
    %matrix = rlx.weight "w" as <gguf_q4_k> in panels : !weight
    %result = rlx.fusion matmul(%input, %matrix) {config = #rlx.gemv_config<
        tile_m = 1, tile_k = 256, split_k = 4, stages = 1, panels = 1, k_iterations = 1, n_iterations = 1>}
        : (!rows, !weight) -> !rows {
    ^bb0(%x: !rows, %w: !weight):
      %y = rlx.dequant_matmul %x, %w route matvec_int8 : (!rows, !weight) -> !rows
      rlx.yield %y : !rows
    }
    rlx.output "y" %result : !rows
    return
  }
}
