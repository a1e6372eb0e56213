// RUN: rlxc-opt %s --specialise-programs=target=cuda:sm_90a | FileCheck %s --check-prefix=CUDA
// RUN: rlxc-opt %s --specialise-programs=target=cpu:x86-64-v3 | FileCheck %s \
// RUN:   --check-prefix=CPU --implicit-check-not=rlx.sample

// The narrowest program is first, and the last takes any step.
// CUDA: @main_tokens1_outputs1() attributes {rlx.bounds = {outputs = 1 : i64, tokens = 1 : i64}}
// CUDA: rlx.sample
// No step has more outputs than tokens.
// CUDA: @main_tokens16_outputs1()
// CUDA: @main_tokens16_outputs16()
// CUDA-NOT: @main_tokens16
// CUDA: @main() attributes {rlx.bounds = {}}

// CPU: @main_tokens1_outputs1()
// CPU: @main_outputs1()
// CPU: @main()
#tokens = #rlx.dim<tokens>
#outputs = #rlx.dim<outputs>
func.func @main() {
  %x = rlx.input "x" : tensor<?x8xf32, #outputs>
  %t = rlx.input "tokens" : tensor<?xi32, #tokens>
  rlx.output "t" %t : tensor<?xi32, #tokens>
  rlx.sample %x : tensor<?x8xf32, #outputs>
  return
}
