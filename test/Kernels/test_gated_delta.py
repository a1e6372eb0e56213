"""The recurrent and the chunked gated delta rule against f64."""

import numpy as np
import pytest

from kernel_graphs import KernelGraph, compute_relative_error, get_rows_type

KEY_HEAD_COUNT, KEY_SIZE, VALUE_HEAD_COUNT, VALUE_SIZE, CONV_KERNEL_SIZE = 2, 64, 4, 32, 4
KEY_WIDTH, VALUE_WIDTH = KEY_HEAD_COUNT * KEY_SIZE, VALUE_HEAD_COUNT * VALUE_SIZE
EPSILON = 1e-6


def compute_gated_delta(qkv, decays, betas, gates, conv_weight, gamma, key_heads):
    padded = np.pad(qkv, ((CONV_KERNEL_SIZE - 1, 0), (0, 0)))
    convolved = sum(
        padded[tap : tap + len(qkv)] * conv_weight[tap] for tap in range(len(conv_weight))
    )
    queries, keys, values = np.split(
        convolved / (1 + np.exp(-convolved)), [KEY_WIDTH, 2 * KEY_WIDTH], axis=1
    )
    queries, keys = (rows.reshape(len(qkv), -1, KEY_SIZE)[:, key_heads] for rows in (queries, keys))
    queries, keys = (x / np.sqrt((x * x).sum(-1, keepdims=True) + EPSILON) for x in (queries, keys))
    state, outputs = np.zeros((VALUE_HEAD_COUNT, VALUE_SIZE, KEY_SIZE)), []
    for query, key, value, decay, beta in zip(queries, keys, values, decays, betas, strict=True):
        state *= np.exp(decay)[:, None, None]
        delta = value.reshape(-1, VALUE_SIZE) - np.einsum("hvk,hk->hv", state, key)
        state += np.einsum("h,hv,hk->hvk", beta, delta, key)
        outputs.append(np.einsum("hvk,hk->hv", state, query) / np.sqrt(KEY_SIZE))
    outputs = np.array(outputs)
    normalized = outputs / np.sqrt((outputs**2).mean(-1, keepdims=True) + EPSILON) * gamma
    return normalized.reshape(len(qkv), -1) * gates


@pytest.mark.parametrize("is_cyclic", [False, True])
def test_gated_delta(target, tmp_path, is_cyclic):
    graph = KernelGraph(tmp_path, VALUE_WIDTH)
    channel_count = 2 * KEY_WIDTH + VALUE_WIDTH
    qkv, qkv_table = graph.add_input(channel_count)
    decay, decay_table = graph.add_input(
        VALUE_HEAD_COUNT, sample=lambda size: -graph.random.exponential(0.1, size)
    )
    beta, beta_table = graph.add_input(VALUE_HEAD_COUNT, sample=graph.random.random)
    gate, gate_table = graph.add_input(VALUE_WIDTH)
    conv_weight = graph.random.normal(0, 0.5, (CONV_KERNEL_SIZE, channel_count))
    gamma = graph.random.uniform(0.5, 1.5, VALUE_SIZE)
    state = graph.add_line(
        'rlx.state "state" : {}',
        f"!rlx.delta_state<keys {KEY_HEAD_COUNT} x {KEY_SIZE}, "
        f"values {VALUE_HEAD_COUNT} x {VALUE_SIZE}, conv {CONV_KERNEL_SIZE}>",
    )
    result = graph.add_op(
        "gated_delta",
        [state, qkv, graph.add_floats(conv_weight), decay, beta, graph.add_floats(gamma), gate],
        get_rows_type(VALUE_WIDTH),
        f"{{{'cyclic, ' * is_cyclic}eps = {EPSILON:f} : f32, key_eps = {EPSILON:f} : f32}}",
    )
    graph.bake(result, target)
    heads = np.arange(VALUE_HEAD_COUNT)
    key_heads = heads % KEY_HEAD_COUNT if is_cyclic else heads * KEY_HEAD_COUNT // VALUE_HEAD_COUNT
    for prompt_length in [9, 75]:
        tokens, results = graph.run(prompt_length, 3)
        inputs = (table[tokens] for table in (qkv_table, decay_table, beta_table, gate_table))
        expected = compute_gated_delta(*inputs, conv_weight, gamma, key_heads)
        # CUDA's chunked form multiplies in f16.
        limit = 2e-3 if target.backend == "cuda" and prompt_length > 16 else 1e-5
        assert compute_relative_error(results, expected) < limit, prompt_length
        assert compute_relative_error(results[-1], expected[-1]) < limit, prompt_length
