// DEFINE: %{t} = target=metal
// RUN: rlxc-opt %S/../../Dialect/Rlx/language-model.mlir --pack-matmuls --specialise-programs=%{t} \
// RUN:   --route-matmuls=%{t} --fuse-ops=%{t} --defer-norm-scale --select-kernel-configs=%{t} --emit-kernels=%{t} --legalise-for-metal --print-msl -o %t > %t.metal
// RUN: FileCheck %s --check-prefix=MSL < %t.metal
// RUN: FileCheck %s --implicit-check-not=@stage < %t

// MSL-LABEL: kernel void matvec_simd_0(
// MSL-NOT: simdgroup_float8x8
// MSL: dot(
// MSL: simd_sum(

// MSL-LABEL: kernel void matmul_simd_0(
// MSL-COUNT-8: simdgroup_multiply_accumulate(

// Keys are read from the cache as they lie.
// MSL-LABEL: kernel void attention_spans_0(
// MSL: simdgroup_load({{.*}}, (device const half *){{.*}}, 64, 0, true);

// CHECK-LABEL: plan.program "main_tokens1_outputs1"
// CHECK: @matvec_simd
// CHECK: @kv_store
// CHECK: @attention_0
// CHECK-NOT: @matmul_simd
// CHECK: @sample_0

// The head of a prompt has one row.
// CHECK-LABEL: plan.program "main_outputs1"
// CHECK: @matmul_simd
// CHECK: @attention_spans_0
// CHECK: "token_embd.weight" @matvec_simd
// CHECK-LABEL: plan.program
