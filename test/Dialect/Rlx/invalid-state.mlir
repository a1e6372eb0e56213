// RUN: rlxc-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the value head count 3 must be a multiple of the key head count 2}}
%s = rlx.state "s" : !rlx.delta_state<keys 2 x 32, values 3 x 32, conv 4>

// -----

// expected-error @+1 {{the head size 256 must be 32, 64, 96 or 128}}
%s = rlx.state "s" : !rlx.delta_state<keys 1 x 32, values 1 x 256, conv 4>

// -----

// expected-error @+1 {{kernel size 0 must be from 1 to 8}}
%s = rlx.state "s" : !rlx.delta_state<keys 1 x 32, values 1 x 32, conv 0>

// -----

!state = !rlx.delta_state<keys 1 x 32, values 1 x 32, conv 4>
!x = tensor<?x32xf32, #rlx.dim<tokens>>
%s = rlx.state "s" : !state
%x = rlx.input "x" : !x
%f = rlx.weight "f" as <f32> : tensor<4x96xf32>
%g = rlx.weight "g" as <f32> : tensor<32xf32>
// expected-error @+1 {{needs operands of the sizes that its state gives}}
%y = rlx.gated_delta %s, %x, %f, %x, %x, %g, %x {eps = 1.0 : f32, key_eps = 1.0 : f32}
    : (!state, !x, tensor<4x96xf32>, !x, !x, tensor<32xf32>, !x) -> !x

// -----

%q = rlx.input "q" : tensor<?x1x8xf32, #rlx.dim<tokens>>
%c = rlx.state "c" : !rlx.kv_cache<heads 1, key 8, value 8, f16, window 4>
// expected-error @+1 {{window 0 exceeds the KV cache window 4}}
%y = rlx.paged_attention %q, %c scale 1.0 : (tensor<?x1x8xf32, #rlx.dim<tokens>>, !rlx.kv_cache<heads 1, key 8, value 8, f16, window 4>) -> tensor<?x1x8xf32, #rlx.dim<tokens>>
