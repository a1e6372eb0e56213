// RUN: rlxc-opt %s --print-msl -o /dev/null | FileCheck %s

!p = !kernel.buffer<global>
!s = !kernel.buffer<shared>

// CHECK: #include <metal_stdlib>

// Signed ops cast, and every pointer names its address space.
// CHECK-LABEL: kernel void numbers(
// CHECK-NEXT: device uchar *v0 {{\[\[}}buffer(0)]],
// CHECK-NEXT: constant uint &v1 {{\[\[}}buffer(1)]],
// CHECK-NEXT: uint3 block {{\[\[}}threadgroup_position_in_grid]],
// CHECK-NEXT: uint3 thread_index {{\[\[}}thread_position_in_threadgroup]]) {
// CHECK-NEXT: float4 v2 = float4(float(int(v1)), 2.0f, (-1e-30f), as_type<float>(2139095040u));
// CHECK-NEXT: *(device float4 *)(v0 + int(thread_index.x)) = v2;
func.func @numbers(%p: !p, %n: i32) attributes {kernel.threads = 32} {
  %id = kernel.thread_id
  %at = kernel.offset %p, %id : !p, i32
  %x = arith.sitofp %n : i32 to f32
  %two = arith.constant 2.0 : f32
  %tiny = arith.constant -1.0e-30 : f32
  %infinity = arith.constant 0x7f800000 : f32
  %all = vector.from_elements %x, %two, %tiny, %infinity : vector<4xf32>
  kernel.store %all, %at align 16 : vector<4xf32>, !p
  return
}

// A load keeps its place before a store, and carried values change together.
// CHECK-LABEL: kernel void swap(
// CHECK: uint [[OLD:v.]] = *(device const uint *)v0;
// CHECK-NEXT: *(device uint *)v0 = v1;
// CHECK-NEXT: uint [[A:v.]] = [[OLD]];
// CHECK-NEXT: uint [[B:v.]] = v1;
// CHECK-NEXT: for (uint [[I:v.]] = 1u; int([[I]]) < int(v1); [[I]] += 1u) {
// CHECK-NEXT: uint [[NEW_A:v.]] = [[B]];
// CHECK-NEXT: uint [[NEW_B:v.]] = [[A]];
// CHECK-NEXT: [[A]] = [[NEW_A]];
// CHECK-NEXT: [[B]] = [[NEW_B]];
func.func @swap(%p: !p, %n: i32) attributes {kernel.threads = 32} {
  %one = arith.constant 1 : i32
  %old = kernel.load cached %p align 4 : !p -> i32
  kernel.store %n, %p align 4 : i32, !p
  %last:2 = scf.for %i = %one to %n step %one iter_args(%a = %old, %b = %n) -> (i32, i32) : i32 {
    scf.yield %b, %a : i32, i32
  }
  return
}

// CHECK-LABEL: kernel void matrices(
// CHECK: threadgroup uchar *memory {{\[\[}}threadgroup(0)]],
// CHECK: simdgroup_float8x8 [[ZERO:v.]] = make_filled_simdgroup_matrix<float, 8>(0.0f);
// CHECK-NEXT: simdgroup_half8x8 [[A:v.]];
// CHECK-NEXT: simdgroup_load([[A]], (device const half *)v0, 64, 0, true);
// CHECK: simdgroup_multiply_accumulate([[C:v.]], [[A]], [[A]], [[ZERO]]);
// CHECK-NEXT: simdgroup_store([[C]], (threadgroup float *)memory, 8, 0, false);
// CHECK-NEXT: threadgroup_barrier(mem_flags::mem_threadgroup);
!halves = !kernel.matrix<f16>
!floats = !kernel.matrix<f32>
func.func @matrices(%p: !p) attributes {kernel.threads = 32, kernel.shared_bytes = 256} {
  %memory = kernel.shared : !s
  %zero = kernel.matrix_zero : () -> !floats
  %a = kernel.matrix_load %p {stride = 64 : i32, transposed} : (!p) -> !halves
  %c = kernel.matrix_multiply %a, %a, %zero : (!halves, !halves, !floats) -> !floats
  kernel.matrix_store %c, %memory {stride = 8 : i32} : (!floats, !s) -> ()
  kernel.barrier
  return
}
