// RUN: rlxc-opt %s --split-input-file --verify-diagnostics
//
// The verifiers of the ops that planning adds.

%w = rlx.weight "w" as <f32> : tensor<8xf32>
%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{only a matmul fusion can prefetch}}
%y = rlx.fusion loop(%x) prefetch(%w : tensor<8xf32>) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
^bb0(%a: tensor<4x8xf32>):
  %b = rlx.constant 0.0 : tensor<4x8xf32>
  rlx.yield %b : tensor<4x8xf32>
}

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{can prefetch only weights}}
%y = rlx.fusion matmul(%x) prefetch(%x : tensor<4x8xf32>) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
^bb0(%a: tensor<4x8xf32>):
  %b = rlx.constant 0.0 : tensor<4x8xf32>
  rlx.yield %b : tensor<4x8xf32>
}

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{has the config of a delta fusion}}
%y = rlx.fusion loop(%x) {config = #rlx.gated_delta_config<tile_m = 1, warps = 4>} : (tensor<4x8xf32>) -> tensor<4x8xf32> {
^bb0(%a: tensor<4x8xf32>):
  %b = rlx.constant 0.0 : tensor<4x8xf32>
  rlx.yield %b : tensor<4x8xf32>
}

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{must take its inputs and yield its results}}
%y = rlx.fusion loop(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
^bb0(%a: tensor<8xf32>):
  %b = rlx.constant 0.0 : tensor<4x8xf32>
  rlx.yield %b : tensor<4x8xf32>
}

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{contains no root op of its kind}}
%y = rlx.fusion norm(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
^bb0(%a: tensor<4x8xf32>):
  %b = rlx.constant 0.0 : tensor<4x8xf32>
  rlx.yield %b : tensor<4x8xf32>
}

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{must keep the input's shape}}
%y = rlx.pack_activations %x : (tensor<4x8xf32>) -> tensor<4x32x!rlx.packed<#rlx.block_layout<bits = 8, block_size = 32>>>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%a = rlx.input "a" : tensor<5x2x!rlx.assignment<8, 1>>
// expected-error @below {{needs assignments for each row of the input}}
%y = rlx.pack_activations %x, %a : (tensor<4x8xf32>, tensor<5x2x!rlx.assignment<8, 1>>) -> tensor<4x8x!rlx.packed<#rlx.block_layout<bits = 8, block_size = 32>>>

// -----

%a = rlx.input "a" : tensor<4x2x!rlx.assignment<8, 1>>
// expected-error @below {{must turn unsorted assignments into groups}}
%b = rlx.moe_sort_tokens %a : tensor<4x2x!rlx.assignment<8, 1>> to tensor<4x2x!rlx.assignment<4, 64>>

// -----

%x = rlx.input "x" : tensor<f32>
// expected-error @below {{the last dimension must be static}}
// expected-error @below {{failed to infer}}
%s = rlx.inverse_rms %x {eps = 1.0 : f32} : (tensor<f32>) -> tensor<f32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{needs the rlx.inverse_rms of rows of the same size}}
%y = rlx.deferred_scale %x, %x : tensor<4x8xf32>, tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%s = rlx.inverse_rms %x {eps = 1.0 : f32} : (tensor<4x8xf32>) -> tensor<4x1xf32>
// expected-error @below {{is used by rlx.activation, which cannot apply a deferred scale}}
%y = rlx.deferred_scale %x, %s : tensor<4x8xf32>, tensor<4x1xf32>
%z = rlx.activation relu %y : tensor<4x8xf32>
