// RUN: rlxc-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unknown encoding q9}}
%w = rlx.weight "w" as <q9> : tensor<4x32xf32>

// -----

// expected-error @+1 {{needs rows that are a multiple of 256}}
%w = rlx.weight "w" as <gguf_q4_k> : tensor<4x32xf32>

// -----

// expected-error @+1 {{whose only dynamic dimension is the first}}
%x = rlx.input "x" : tensor<?x8xf32>

// -----

%x = rlx.input "x" : tensor<?x8xf32, #rlx.dim<tokens>>
%y = rlx.input "y" : tensor<?x8xf32, #rlx.dim<outputs>>
// expected-error @+2 {{cannot broadcast}}
// expected-error @+1 {{failed to infer}}
%z = rlx.binary add %x, %y : (tensor<?x8xf32, #rlx.dim<tokens>>, tensor<?x8xf32, #rlx.dim<outputs>>) -> tensor<?x8xf32, #rlx.dim<tokens>>

// -----

%x = rlx.input "x" : tensor<?x8xf32, #rlx.dim<tokens>>
// expected-error @+1 {{must keep the elements}}
%y = rlx.reshape %x : tensor<?x8xf32, #rlx.dim<tokens>> to tensor<?x3x3xf32, #rlx.dim<tokens>>

// -----

%x = rlx.input "x" : tensor<2x8xf32>
%w = rlx.weight "w" as <f32> : tensor<4x9xf32>
// expected-error @+2 {{the input has K=8 and the right side has K=9}}
// expected-error @+1 {{failed to infer}}
%y = rlx.dequant_matmul %x, %w : (tensor<2x8xf32>, tensor<4x9xf32>) -> tensor<2x4xf32>

// -----

%k = rlx.input "k" : tensor<?x2x8xf32, #rlx.dim<tokens>>
%old = rlx.state "kv" : !rlx.kv_cache<heads 2, key 8, value 8, f16>
// expected-error @+1 {{must be its cache's only user}}
%new = rlx.kv_store %old, %k, %k : !rlx.kv_cache<heads 2, key 8, value 8, f16>, tensor<?x2x8xf32, #rlx.dim<tokens>>, tensor<?x2x8xf32, #rlx.dim<tokens>>
%o = rlx.paged_attention %k, %old scale 1.0 : (tensor<?x2x8xf32, #rlx.dim<tokens>>, !rlx.kv_cache<heads 2, key 8, value 8, f16>) -> tensor<?x2x8xf32, #rlx.dim<tokens>>

// -----

%q = rlx.input "q" : tensor<?x3x8xf32, #rlx.dim<tokens>>
%kv = rlx.state "kv" : !rlx.kv_cache<heads 2, key 8, value 8, f16>
// expected-error @+1 {{needs queries of [tokens or outputs, a multiple of 2, 8]}}
%o = rlx.paged_attention %q, %kv scale 1.0 : (tensor<?x3x8xf32, #rlx.dim<tokens>>, !rlx.kv_cache<heads 2, key 8, value 8, f16>) -> tensor<?x3x8xf32, #rlx.dim<tokens>>
