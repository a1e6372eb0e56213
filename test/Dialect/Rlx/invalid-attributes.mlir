// RUN: rlxc-opt %s --split-input-file --verify-diagnostics
//
// The verifiers of attributes and types.

// expected-error @below {{element must be f16, bf16 or tf32}}
module attributes {test.attribute = #rlx.mma_layout<element = f32, tile_m = 8, interleaved = false>} {}

// -----

// expected-error @below {{tile_m=24 must be 8, 16, 32 or 64}}
module attributes {test.attribute = #rlx.mma_layout<element = f16, tile_m = 24, interleaved = false>} {}

// -----

// expected-error @below {{bits=4 must be 8, 16 or 32}}
module attributes {test.attribute = #rlx.block_layout<bits = 4, block_size = 32>} {}

// -----

// expected-error @below {{block_size=48 must be a power of two}}
module attributes {test.attribute = #rlx.block_layout<bits = 8, block_size = 48>} {}

// -----

// expected-error @below {{one of k_iterations and n_iterations must be 1}}
module attributes {test.attribute = #rlx.gemv_config<tile_m = 1, tile_k = 256, split_k = 4, stages = 1, panels = 1, k_iterations = 2, n_iterations = 2>} {}

// -----

// expected-error @below {{split_k=0 must be positive}}
module attributes {test.attribute = #rlx.gemv_config<tile_m = 1, tile_k = 256, split_k = 0, stages = 1, panels = 1, k_iterations = 1, n_iterations = 2>} {}

// -----

// expected-error @below {{tile_n=64 must be a multiple of 128}}
module attributes {test.attribute = #rlx.gemm_config<tile_m = 64, tile_n = 64, tile_k = 256, warps = 8, stages = 4, split_k = 1>} {}

// -----

// expected-error @below {{warps=8 must be a multiple of warp_partitions=3}}
module attributes {test.attribute = #rlx.gemm_config<tile_m = 64, tile_n = 128, tile_k = 256, warps = 8, stages = 4, split_k = 1, warp_partitions = 3>} {}

// -----

// expected-error @below {{split_k=2 needs split_k_rows >= tile_m}}
module attributes {test.attribute = #rlx.gemm_config<tile_m = 64, tile_n = 128, tile_k = 256, warps = 8, stages = 4, split_k = 2>} {}

// -----

// expected-error @below {{tile_n=24 must be a multiple of 16}}
module attributes {test.attribute = #rlx.cpu_matmul_config<tile_m = 1, tile_n = 24>} {}

// -----

// expected-error @below {{split_kv=0 must be positive}}
module attributes {test.attribute = #rlx.attention_config<phase = prefill, tile_m = 16, tile_n = 16, warps = 4, stages = 3, split_kv = 0>} {}

// -----

// expected-error @below {{tile_m=8 must be 1 or 16}}
module attributes {test.attribute = #rlx.gated_delta_config<tile_m = 8, warps = 4>} {}

// -----

// expected-error @below {{scan_warps=0 must be positive}}
module attributes {test.attribute = #rlx.gated_delta_config<tile_m = 16, warps = 4>} {}

// -----

// expected-error @below {{is unsupported: it must be f16}}
func.func private @f(!rlx.kv_cache<heads 1, key 8, value 8, f32>)

// -----

// expected-error @below {{window=-1 must not be negative}}
func.func private @f(!rlx.kv_cache<heads 1, key 8, value 8, f16, window -1>)

// -----

// expected-error @below {{heads=0 must be positive}}
func.func private @f(!rlx.kv_cache<heads 0, key 8, value 8, f16>)

// -----

// expected-error @below {{expert count=0 must be positive}}
func.func private @f(!rlx.assignment<0, 1>)

// -----

// expected-error @below {{is not an activation layout}}
func.func private @f(!rlx.packed<#rlx.dim<tokens>>)

// -----

// expected-error @below {{rlx.bounds must map dynamic dimensions to positive integers}}
module attributes {rlx.bounds = {layers = 1}} {}

// -----

// expected-error @below {{rlx.materialize needs an op with one result}}
module attributes {rlx.materialize} {}

// -----

// expected-error @below {{rlx.policy must be a dictionary}}
module attributes {rlx.policy = 1} {}

// -----

// expected-error @below {{has the unknown attribute rlx.typo}}
module attributes {rlx.typo} {}
