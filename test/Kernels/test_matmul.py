"""The GEMV, GEMM and grouped GEMM kernels against f64, on inputs that they must round.

A kernel may be only slightly less accurate than an ideal one with its activation format.
"""

import numpy as np
import pytest

from kernel_graphs import KernelGraph, compute_relative_error, get_rows_type
from random_weights import ENCODINGS

# One for each range of rows that has a kernel of its own on some target.
PROMPT_LENGTHS = [7, 20, 40, 90, 270]
DECODE_STEP_COUNT = 4


def quantize_to_int8(rows, block_size):
    blocks = rows.reshape(*rows.shape[:-1], -1, block_size)
    scales = np.abs(blocks).max(-1, keepdims=True) / 127
    return (np.round(blocks / scales) * scales).reshape(rows.shape)


def get_error_limit(target, encoding, is_gemv, compute_result, inputs):
    """`compute_result` gives the reference's result for given input rows."""
    is_quantized = not ENCODINGS[encoding].is_float
    if is_quantized and (target.backend == "cpu" or (target.backend == "cuda" and is_gemv)):
        block_size = ENCODINGS[encoding].block_size if target.backend == "cpu" else 32
        rounded = compute_result(quantize_to_int8(inputs, block_size))
        return 1.1 * compute_relative_error(rounded, compute_result(inputs))
    if target.backend == "cuda" and not is_gemv:
        return 3e-3 if encoding == "BF16" else 1e-3
    return 1e-5


def check_steps(graph, encoding, compute_result, table, prompt_lengths):
    """`compute_result` takes tokens and their input rows."""
    for prompt_length in prompt_lengths:
        tokens, results = graph.run(prompt_length, DECODE_STEP_COUNT)
        for is_gemv, steps in [(False, slice(prompt_length)), (True, slice(prompt_length, None))]:
            step_tokens = tokens[steps]
            inputs = table[step_tokens]

            def compute_step(rows, step_tokens=step_tokens):
                return compute_result(step_tokens, rows)

            limit = get_error_limit(graph.target, encoding, is_gemv, compute_step, inputs)
            error = compute_relative_error(results[steps], compute_step(inputs))
            assert error < limit, (prompt_length, is_gemv)


@pytest.mark.parametrize("encoding", ["Q4_K", "Q8_0", "BF16"])
def test_dense_matmul(target, tmp_path, encoding):
    # N is not a multiple of a panel, and K is long enough for split-K.
    n, k = 72, 1280
    graph = KernelGraph(tmp_path, n)
    x, table = graph.add_input(k)
    weight, values = graph.add_matrix(encoding, n, k)
    graph.bake(graph.add_op("dequant_matmul", [x, weight], get_rows_type(n)), target)
    check_steps(graph, encoding, lambda _, rows: rows @ values.T, table, PROMPT_LENGTHS)


@pytest.mark.parametrize("encoding", ["Q8_0", "Q4_K", "Q6_K", "IQ4_NL"])
def test_outlier_columns_do_not_round_the_others(target, tmp_path, encoding):
    n, k = 32, 512
    graph = KernelGraph(tmp_path, n)
    column_scales = np.where(np.arange(k) % 32 == 5, 100, 1)
    x, table = graph.add_input(k, sample=lambda size: graph.random.normal(0, column_scales, size))
    weight, values = graph.add_matrix(encoding, n, k)
    graph.bake(graph.add_op("dequant_matmul", [x, weight], get_rows_type(n), "{outliers}"), target)
    tokens, results = graph.run(20, DECODE_STEP_COUNT)
    inputs = table[tokens]
    int8_errors = np.linalg.norm((quantize_to_int8(inputs, 32) - inputs) @ values.T, axis=1)
    assert np.all(np.linalg.norm(results - inputs @ values.T, axis=1) < int8_errors / 5)


def test_mixture_of_experts(target, tmp_path):
    expert_count, top_k, n, k = 8, 2, 48, 256
    graph = KernelGraph(tmp_path, n)
    scores, score_table = graph.add_input(expert_count)
    x, table = graph.add_input(top_k, k)
    weight, values = graph.add_matrix("Q4_K", expert_count * n, k)
    assignment_type = get_rows_type(top_k, element=f"!rlx.assignment<{expert_count}, 1>")
    assignments = graph.add_op("moe_topk", [scores], assignment_type, "{renormalize}")
    outputs = graph.add_op("grouped_matmul", [x, weight, assignments], get_rows_type(top_k, n))
    routing_weights = graph.add_op("moe_weights", [assignments], get_rows_type(top_k, 1))
    weighted = graph.add_op("binary mul", [outputs, routing_weights], get_rows_type(top_k, n))
    graph.bake(graph.add_op("reduce add", [weighted], get_rows_type(1, n), "{axis = 1}"), target)

    def compute_result(tokens, rows):
        experts = np.argsort(-score_table[tokens])[:, :top_k]
        weights = np.exp(np.take_along_axis(score_table[tokens], experts, 1))
        weights /= weights.sum(1, keepdims=True)
        return np.einsum("tck,tcnk,tc->tn", rows, values.reshape(-1, n, k)[experts], weights)

    check_steps(graph, "Q4_K", compute_result, table, [7, 90])
