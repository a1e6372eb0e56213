// RUN: rlxc-opt %s --split-input-file --verify-diagnostics

%s = rlx.input "s" : tensor<4x8xf32>
// expected-error @+1 {{must assign each row to at most 8 experts}}
%c = rlx.moe_topk %s : (tensor<4x8xf32>) -> tensor<4x9x!rlx.assignment<8, 1>>

// -----

!c = tensor<4x2x!rlx.assignment<8, 1>>
%x = rlx.input "x" : tensor<4x32xf32>
%c = rlx.input "c" : !c
%w = rlx.weight "w" as <f32> in panels : tensor<64x32xf32>
// expected-error @+2 {{each expert's row count must be a multiple of 16}}
// expected-error @+1 {{failed to infer}}
%y = rlx.grouped_matmul %x, %w, %c : (tensor<4x32xf32>, tensor<64x32xf32>, !c) -> tensor<4x2x8xf32>

// -----

!c = tensor<4x2x!rlx.assignment<8, 1>>
%x = rlx.input "x" : tensor<4x32xf32>
%c = rlx.input "c" : !c
%w = rlx.weight "w" as <f32> in panels : tensor<128x32xf32>
// expected-error @+2 {{a row of K=32 values for each assignment}}
// expected-error @+1 {{failed to infer}}
%y = rlx.grouped_matmul_reduce %x, %w, %c : (tensor<4x32xf32>, tensor<128x32xf32>, !c) -> tensor<4x16xf32>

// -----

%c = rlx.input "c" : tensor<4x2x!rlx.assignment<8, 64>>
// expected-error @+2 {{sorted assignments have no routing weights}}
// expected-error @+1 {{failed to infer}}
%w = rlx.moe_weights %c : (tensor<4x2x!rlx.assignment<8, 64>>) -> tensor<4x2x1xf32>
