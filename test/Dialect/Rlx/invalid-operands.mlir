// RUN: rlxc-opt %s --split-input-file --verify-diagnostics
//
// The verifiers and the type inference of ops, on operands of the wrong shape or type.

// expected-error @below {{must be a matrix to be stored in panels}}
%w = rlx.weight "w" as <f32> in panels : tensor<8xf32>

// -----

// expected-error @below {{has elements that its encoding does not decode to}}
%w = rlx.weight "w" as <f16> : tensor<8xi32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{xor takes integers}}
// expected-error @below {{failed to infer}}
%y = rlx.binary xor %x, %x : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%i = rlx.input "i" : tensor<4x8xi32>
// expected-error @below {{cannot combine}}
// expected-error @below {{failed to infer}}
%y = rlx.select %i, %x, %i : (tensor<4x8xi32>, tensor<4x8xf32>, tensor<4x8xi32>) -> tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%s = rlx.input "s" : tensor<f32>
// expected-error @below {{cannot concatenate}}
// expected-error @below {{failed to infer}}
%y = rlx.concat %x, %s {axis = 0} : (tensor<4x8xf32>, tensor<f32>) -> tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{a reduction is add, mul, max or min}}
// expected-error @below {{failed to infer}}
%y = rlx.reduce sub %x {axis = 0} : (tensor<4x8xf32>) -> tensor<1x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{needs a stride for each dimension, within its input}}
%y = rlx.view %x at 1 by [8, 1] : tensor<4x8xf32> to tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{perm must name each dimension once}}
// expected-error @below {{failed to infer}}
%y = rlx.transpose %x {perm = array<i64: 0, 0>} : (tensor<4x8xf32>) -> tensor<4x8xf32>

// -----

%s = rlx.input "s" : tensor<f32>
%i = rlx.iota : tensor<2xi32>
// expected-error @below {{cannot gather from a scalar}}
// expected-error @below {{failed to infer}}
%y = rlx.gather %s, %i : (tensor<f32>, tensor<2xi32>) -> tensor<2xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%s = rlx.input "s" : tensor<f32>
// expected-error @below {{cannot multiply}}
// expected-error @below {{failed to infer}}
%y = rlx.matmul %x, %s : (tensor<4x8xf32>, tensor<f32>) -> tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%s = rlx.input "s" : tensor<f32>
// expected-error @below {{the input must be a matrix}}
// expected-error @below {{failed to infer}}
%y = rlx.dequant_matmul %s, %x : (tensor<f32>, tensor<4x8xf32>) -> tensor<4x8xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
// expected-error @below {{must keep the input's rows and stay within its columns}}
%y = rlx.slice %x from 6 : tensor<4x8xf32> to tensor<4x4xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%g = rlx.input "g" : tensor<4xf32>
// expected-error @below {{needs a gamma as long as the input's last dimension}}
%y = rlx.rms_norm %x, %g eps 1.0 : tensor<4x8xf32>, tensor<4xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%g = rlx.input "g" : tensor<4xf32>
// expected-error @below {{needs a gamma as long as the input's last dimension}}
%y = rlx.layer_norm %x, %g eps 1.0 : tensor<4x8xf32>, tensor<4xf32>

// -----

%x = rlx.input "x" : tensor<4x8xf32>
%h = rlx.input "h" : tensor<4x1x8xf32>
// expected-error @below {{needs tables of [rows, at most half the head size]}}
%y = rlx.rope neox %h, %x, %x : tensor<4x1x8xf32>, tensor<4x8xf32>

// -----

%q = rlx.input "q" : tensor<?x2x8xf32, #rlx.dim<tokens>>
%cache = rlx.state "kv" : !rlx.kv_cache<heads 2, key 8, value 4, f16>
// expected-error @below {{needs keys and values of [tokens, heads, head size]}}
%new = rlx.kv_store %cache, %q, %q : !rlx.kv_cache<heads 2, key 8, value 4, f16>, tensor<?x2x8xf32, #rlx.dim<tokens>>, tensor<?x2x8xf32, #rlx.dim<tokens>>

// -----

%q = rlx.input "q" : tensor<?x2x8xf32, #rlx.dim<tokens>>
%cache = rlx.state "kv" : !rlx.kv_cache<heads 2, key 8, value 8, f16>
%w = rlx.weight "w" as <f32> : tensor<8xf32>
// expected-error @below {{needs a sink for each of its 2 query heads}}
%y = rlx.paged_attention %q, %cache, %w scale 1.0 : (tensor<?x2x8xf32, #rlx.dim<tokens>>, !rlx.kv_cache<heads 2, key 8, value 8, f16>, tensor<8xf32>) -> tensor<?x2x8xf32, #rlx.dim<tokens>>

// -----

%q = rlx.input "q" : tensor<?x2x8xf32, #rlx.dim<tokens>>
%cache = rlx.state "kv" : !rlx.kv_cache<heads 2, key 8, value 8, f16>
// expected-error @below {{softcap must be positive}}
%y = rlx.paged_attention %q, %cache scale 1.0 {softcap = 0.0 : f32} : (tensor<?x2x8xf32, #rlx.dim<tokens>>, !rlx.kv_cache<heads 2, key 8, value 8, f16>) -> tensor<?x2x8xf32, #rlx.dim<tokens>>
