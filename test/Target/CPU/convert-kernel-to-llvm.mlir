// RUN: rlxc-opt %s --convert-kernel-to-llvm=isa=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: rlxc-opt %s --convert-kernel-to-llvm=isa=x86-64-v4-vnni | FileCheck %s --check-prefixes=CHECK,AVX512

// The runtime passes an argument array, the block's coordinates and scratch memory.
// CHECK-LABEL: llvm.func @dot(%{{.*}}: !llvm.ptr, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: i32, %{{.*}}: !llvm.ptr)
// A vector of 16 words takes two AVX2 registers, or one of AVX-512.
// AVX2-COUNT-2: "llvm.x86.avx2.pmadd.wd"
// AVX512: "llvm.x86.avx512.pmaddw.d.512"
// CHECK-NOT: llvm.call_intrinsic
func.func @dot(%buffer: !kernel.buffer<global>) {
  %words = kernel.load cached %buffer align 64 : <global> -> vector<16xi32>
  %sums = kernel.dot i16 %words, %words, %words : vector<16xi32>
  kernel.store %sums, %buffer align 64 : vector<16xi32>, <global>
  return
}
