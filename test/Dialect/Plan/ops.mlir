// RUN: rlxc-opt %s --split-input-file --verify-diagnostics | FileCheck %s

func.func @fill(%to: !kernel.buffer<global>, %count: i32) { return }
// CHECK: plan.program "decode" {tokens = 1 : i64}
plan.program "decode" {tokens = 1} {
  // CHECK: %[[X:.*]] = plan.buffer scratch "" <64 * Tokens ceildiv 16 * Pages>
  %x = plan.buffer scratch "" <64 * Tokens ceildiv 16 * Pages>
  %n = plan.size <1 * Tokens>
  // CHECK: plan.dispatch "x" @fill(%[[X]], %{{.*}}) grid <4>, <1 * Tokens>, <1>
  plan.dispatch "x" @fill(%x, %n) grid <4>, <1 * Tokens>, <1> : !kernel.buffer<global>, i32
}

// -----

func.func @fill(%to: !kernel.buffer<global>) { return }
plan.program "decode" {} {
  %n = plan.size <1>
  // expected-error @+1 {{must name a kernel that takes its arguments}}
  plan.dispatch "x" @fill(%n) grid <1>, <1>, <1> : i32
}

// -----

// expected-error @+1 {{expected a size of the step}}
%n = plan.size <4 * Layers>

// -----

func.func @fill(%count: i32) { return }
plan.program "decode" {} {
  %n = plan.size <1>
  // expected-error @+1 {{used_bytes needs an extent or a unit for each argument}}
  plan.dispatch "x" @fill(%n) grid <1>, <1>, <1> {used_bytes = []} : i32
}
