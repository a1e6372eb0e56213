"""Decode and prefill attention against f64, with the keys and values rounded as the cache does."""

from dataclasses import dataclass

import numpy as np
import pytest

from kernel_graphs import KernelGraph, compute_relative_error, get_rows_type


@dataclass
class Variant:
    head_count: int
    kv_head_count: int
    key_size: int
    value_size: int
    window: int = 0
    softcap: float = 0
    has_sinks: bool = False


VARIANTS = {
    "gqa": Variant(6, 2, 64, 64),
    "window, softcap and sinks": Variant(2, 1, 40, 24, window=37, softcap=2.0, has_sinks=True),
    "wide values": Variant(1, 1, 96, 256),
    "widest head, narrow window": Variant(1, 1, 512, 320, window=5),
}


def compute_attention(variant, queries, keys, values, sinks):
    group_size = variant.head_count // variant.kv_head_count
    keys, values = (
        np.repeat(tensor.astype(np.float16).astype(np.float64), group_size, 1)
        for tensor in (keys, values)
    )
    scores = np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(variant.key_size)
    if variant.softcap:
        scores = variant.softcap * np.tanh(scores / variant.softcap)
    distances = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
    is_visible = (distances >= 0) & (distances < (variant.window or len(keys)))
    weights = np.exp(scores) * is_visible
    denominators = weights.sum(-1, keepdims=True) + variant.has_sinks * np.exp(sinks)[:, None, None]
    return np.einsum("hqk,khd->qhd", weights / denominators, values).reshape(len(keys), -1)


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_attention(target, tmp_path, variant):
    graph = KernelGraph(tmp_path, variant.head_count * variant.value_size)
    queries, query_table = graph.add_input(
        variant.head_count, variant.key_size, sample=lambda size: graph.random.normal(0, 2, size)
    )
    keys, key_table = graph.add_input(variant.kv_head_count, variant.key_size)
    values, value_table = graph.add_input(variant.kv_head_count, variant.value_size)
    sinks = np.linspace(1, 3, variant.head_count)
    cache_type = (
        f"!rlx.kv_cache<heads {variant.kv_head_count}, key {variant.key_size}, "
        f"value {variant.value_size}, f16, window {variant.window}>"
    )
    state = graph.add_line('rlx.state "kv" : {}', cache_type)
    cache = graph.add_line(
        f"rlx.kv_store {state[0]}, {keys[0]}, {values[0]} : {{}}, {keys[1]}, {values[1]}",
        cache_type,
    )
    softcap = f", softcap = {variant.softcap} : f32" if variant.softcap else ""
    result = graph.add_op(
        "paged_attention",
        [queries, cache, *([graph.add_floats(sinks)] if variant.has_sinks else [])],
        get_rows_type(variant.head_count, variant.value_size),
        f"scale {variant.key_size**-0.5:.9f} {{window = {variant.window}{softcap}}}",
    )
    graph.bake(result, target)
    # A GPU rounds queries and probabilities to f16. The longest prompt makes decode split its keys.
    limit = 1e-5 if target.backend == "cpu" else 1.5e-3
    for prompt_length in [5, 40, 300]:
        tokens, results = graph.run(prompt_length, 3)
        tables = (query_table, key_table, value_table)
        expected = compute_attention(variant, *(table[tokens] for table in tables), sinks)
        assert max(map(compute_relative_error, results, expected)) < limit, prompt_length
