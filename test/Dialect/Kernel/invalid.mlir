// RUN: rlxc-opt %s --split-input-file --verify-diagnostics
//
// The verifiers of the kernel dialect.

func.func @kernel(%p: !kernel.buffer<global>) {
  // expected-error @below {{alignment 3 must be a power of two}}
  %v = kernel.load cached %p align 3 : <global> -> i32
  return
}

// -----

func.func @kernel(%p: !kernel.buffer<shared>) {
  // expected-error @below {{a coherent load needs global memory}}
  %v = kernel.load coherent %p align 4 : <shared> -> i32
  return
}

// -----

func.func @kernel(%p: !kernel.buffer<global>, %v: i32) {
  // expected-error @below {{alignment 0 must be a power of two}}
  kernel.store %v, %p align 0 : i32, <global>
  return
}

// -----

func.func @kernel(%v: i32) {
  // expected-error @below {{shift 2 must be 0 or 4}}
  %w = kernel.lookup %v > 2 in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] : i32
  return
}

// -----

func.func @kernel(%a: vector<2xi32>, %c: vector<4xf32>) {
  // expected-error @below {{needs twice as many words of a as of b}}
  %d = kernel.mma f16 %a, %a, %c : vector<2xi32>, vector<2xi32>, vector<4xf32>
  return
}

// -----

func.func @kernel(%a: vector<4xi32>, %b: vector<2xi32>) {
  // expected-error @below {{accumulates integers in i32 and floats in f32}}
  %d = kernel.mma f16 %a, %b, %a : vector<4xi32>, vector<2xi32>, vector<4xi32>
  return
}

// -----

func.func @kernel(%a: vector<4xi32>, %p: !kernel.buffer<shared>, %c: vector<4xf32>) {
  // expected-error @below {{needs floating-point operands}}
  %d = kernel.wgmma s8 %a, %p, %c : vector<4xi32>, !kernel.buffer<shared>, vector<4xf32>
  return
}

// -----

func.func @kernel(%a: vector<4xi32>, %p: !kernel.buffer<shared>, %c: vector<6xf32>) {
  // expected-error @below {{N=12 must be a multiple of 8 up to 256}}
  %d = kernel.wgmma f16 %a, %p, %c : vector<4xi32>, !kernel.buffer<shared>, vector<6xf32>
  return
}

// -----

func.func @kernel(%p: !kernel.buffer<global>) {
  // expected-error @below {{must be buffer in shared memory}}
  kernel.async_copy %p, %p : (!kernel.buffer<global>, !kernel.buffer<global>) -> ()
  return
}

// -----

// expected-error @below {{has the unknown attribute kernel.warps}}
func.func private @kernel() attributes {kernel.warps = 1}

// -----

// expected-error @below {{kernel.threads must be an integer on a function}}
module attributes {kernel.threads = 32} {}
