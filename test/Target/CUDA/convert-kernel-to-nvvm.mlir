// RUN: rlxc-opt %s --convert-kernel-to-nvvm | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: rlxc-opt %s --convert-kernel-to-nvvm=dependent-launch=false | FileCheck %s --implicit-check-not=griddepcontrol

// CHECK: llvm.mlir.global external @shared_memory() {addr_space = 3
// CHECK-LABEL: llvm.func @copy(%{{.*}}: !llvm.ptr<1>) attributes {kernel.threads = 32
// A constant offset is folded into the instruction's address.
// CHECK: "ld.global.L1::no_allocate.v2.b32 {$0, $1}, [$2+64];"
// HOPPER: "griddepcontrol.wait;"
// CHECK: "llvm.nvvm.shfl.sync.bfly.i32"
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: "bar.sync 0;"
func.func @copy(%source: !kernel.buffer<global>) attributes {kernel.threads = 32 : i32} {
  %offset = arith.constant 64 : i32
  %address = kernel.offset %source, %offset : <global>, i32
  %pair = kernel.load nontemporal %address align 8 : <global> -> vector<2xi32>
  kernel.grid_dependency_wait
  %word = vector.extract %pair[0] : i32 from vector<2xi32>
  %lane = kernel.thread_id
  %other = kernel.shuffle xor %word, %lane : i32
  %shared = kernel.shared : !kernel.buffer<shared>
  kernel.store %other, %shared align 4 : i32, <shared>
  kernel.barrier
  return
}
