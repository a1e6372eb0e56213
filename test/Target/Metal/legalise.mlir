// RUN: rlxc-opt %s --legalise-for-metal | FileCheck %s

!p = !kernel.buffer<global>

// CHECK-LABEL: @hints
// CHECK-NEXT: kernel.barrier
// CHECK-NEXT: return
func.func @hints(%p: !p, %c: i1) {
  kernel.launch_dependents
  scf.if %c {
    kernel.prefetch %p : !p
  }
  kernel.grid_dependency_wait
  kernel.barrier
  return
}

// Floats are added as vectors, but compared and converted lane by lane.
// CHECK-LABEL: @lanes
// CHECK: arith.addf {{.*}} : vector<2xf32>
// CHECK-COUNT-2: arith.cmpf olt, {{.*}} : f32
// CHECK-NOT: xi1>
// CHECK-COUNT-2: arith.select {{.*}} : f32
// CHECK-COUNT-2: arith.fptosi {{.*}} : f32 to i32
// CHECK: kernel.store {{.*}} : vector<2xi32>
func.func @lanes(%p: !p, %x: vector<2xf32>) {
  %sum = arith.addf %x, %x : vector<2xf32>
  %less = arith.cmpf olt, %x, %sum : vector<2xf32>
  %least = arith.select %less, %x, %sum : vector<2xi1>, vector<2xf32>
  %ints = arith.fptosi %least : vector<2xf32> to vector<2xi32>
  kernel.store %ints, %p align 8 : vector<2xi32>, !p
  return
}

// CHECK-LABEL: @wide
// CHECK-COUNT-2: kernel.load {{.*}} align 8 {{.*}} vector<4xf16>
// CHECK-COUNT-4: vector.bitcast {{.*}} : vector<2xf16> to vector<1xi32>
// CHECK-NOT: vector<8x
// CHECK-COUNT-2: kernel.store {{.*}} align 8 : vector<2xi32>
func.func @wide(%p: !p) {
  %halves = kernel.load cached %p align 16 : !p -> vector<8xf16>
  %words = vector.bitcast %halves : vector<8xf16> to vector<4xi32>
  kernel.store %words, %p align 8 : vector<4xi32>, !p
  return
}

// GGUF's blocks are aligned to two bytes.
// CHECK-LABEL: @misaligned
// CHECK-COUNT-2: kernel.load {{.*}} align 2 {{.*}} i16
// CHECK: arith.shli
// CHECK: %[[WORD:.*]] = arith.ori
// CHECK: kernel.store %[[WORD]]
func.func @misaligned(%p: !p) {
  %word = kernel.load cached %p align 2 : !p -> i32
  kernel.store %word, %p align 4 : i32, !p
  return
}

// CHECK-LABEL: @missing
// CHECK-NOT: arith.extf
// CHECK-NOT: math.tanh
// CHECK-NOT: kernel.permute
// CHECK: kernel.store
func.func @missing(%p: !p, %x: bf16, %selector: i32) {
  %float = arith.extf %x : bf16 to f32
  %tanh = math.tanh %float : f32
  %bits = arith.bitcast %tanh : f32 to i32
  %bytes = kernel.permute %bits, %bits, %selector : (i32, i32, i32) -> i32
  kernel.store %bytes, %p align 4 : i32, !p
  return
}
