// Every op that the GPU's emitters build prints, and parses back to the same.
// DEFINE: %{emit} = rlxc-opt %S/../Rlx/language-model.mlir --pack-matmuls \
// DEFINE:   --specialise-programs --route-matmuls --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels
// RUN: %{emit} -o %t
// RUN: rlxc-opt %t | diff %t -
// RUN: FileCheck %s < %t

// CHECK-DAG: kernel.load nontemporal %{{.*}} align 8 : <global> -> vector<2xi32>
// CHECK-DAG: kernel.mma u8
// CHECK-DAG: kernel.wgmma f16
// CHECK-DAG: kernel.wgmma_wait 1
// CHECK-DAG: kernel.shuffle xor
