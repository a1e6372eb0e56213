// RUN: rlxc-opt %s --split-input-file --verify-diagnostics --legalise-for-metal --print-msl

// expected-error @below {{has 512 threads, not a multiple of 32 up to 256}}
func.func @threads() attributes {kernel.threads = 512} {
  return
}

// -----

// expected-error @below {{needs 32769 bytes of threadgroup memory, and Metal has 32768}}
func.func @memory() attributes {kernel.threads = 32, kernel.shared_bytes = 32769} {
  return
}

// -----

// expected-error @below {{has 32 arguments, and Metal has 31 slots}}
func.func private @slots(i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32,
    i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32)
    attributes {kernel.threads = 32}

// -----

// expected-error @below {{has an argument of type !kernel.buffer<shared>}}
func.func @space(%p: !kernel.buffer<shared>) attributes {kernel.threads = 32} {
  return
}

// -----

// expected-error @below {{has a value of type f64, which MSL lacks}}
func.func @double(%p: !kernel.buffer<global>) attributes {kernel.threads = 32} {
  %x = kernel.load cached %p align 8 : <global> -> f64
  kernel.store %x, %p align 8 : f64, <global>
  return
}

// -----

// expected-error @below {{uses func.call, for which MSL has no form}}
func.func @recursion() attributes {kernel.threads = 32} {
  call @recursion() : () -> ()
  return
}

// -----

// expected-error @below {{uses kernel.async_copy_commit, for which MSL has no form}}
func.func @nvidia() attributes {kernel.threads = 32} {
  kernel.async_copy_commit
  return
}

// -----

// expected-error @below {{uses arith.addf, for which MSL has no form}}
func.func @bfloat(%p: !kernel.buffer<global>) attributes {kernel.threads = 32} {
  %x = kernel.load cached %p align 2 : <global> -> bf16
  %y = arith.addf %x, %x : bf16
  kernel.store %y, %p align 2 : bf16, <global>
  return
}

// -----

// expected-error @below {{moves 4 bytes aligned to 2}}
func.func @misaligned(%p: !kernel.buffer<global>, %n: i32) attributes {kernel.threads = 32} {
  kernel.store %n, %p align 2 : i32, <global>
  return
}

// -----

// expected-error @below {{reads what another block wrote}}
func.func @coherent(%p: !kernel.buffer<global>) attributes {kernel.threads = 32} {
  %x = kernel.load coherent %p align 4 : <global> -> i32
  kernel.store %x, %p align 4 : i32, <global>
  return
}
