"""Each encoding on each route, with inputs that no route rounds, so that one wrong bit shows."""

import numpy as np
import pytest

from graphs import Graph
from quants import dequantise
from random_weights import ENCODINGS, RandomWeights
from rlxc import get_default_target

QUANTISED = [name for name, encoding in ENCODINGS.items() if not encoding.is_float]


def create_integer_input(rows, columns):
    """Each block of 32 contains 127, so int8 quantisation is exact."""
    values = np.random.default_rng(rows).integers(-127, 128, (rows, columns))
    values[:, ::32] = 127
    return values.astype(np.float32)


def add_matmul(graph, name, x, rows, is_flat=False):
    """With `is_flat`, blocks straddle the weight's rows."""
    column_count = x.value.shape[1]
    tensor = RandomWeights(0).matrix(
        name, *((1, rows * column_count) if is_flat else (rows, column_count)), 1
    )
    data = np.concatenate(tensor.chunks)
    weight = dequantise(data[None], tensor.type).reshape(rows, column_count)
    scheme = "Gguf" + name.replace("_K", "K")
    matmul = graph.add(
        "DequantMatMul", [x, graph.weight(data, name)], x.value @ weight.T, scheme=scheme
    )
    graph.output(matmul, name)


@pytest.mark.parametrize("tokens", [1, 5, 70])
def test_matmuls_match_gguf_py(target, tmp_path, tokens):
    graph = Graph()
    for name in QUANTISED:
        # An odd number of blocks, so that the last weight fragment is partial.
        column_count = 768 if ENCODINGS[name].block_size == 256 else 640
        add_matmul(graph, name, graph.input(create_integer_input(tokens, column_count)), 20)
    # CUDA's tensor cores take several tokens' weights as f16.
    is_rounded = target.backend == "cuda" and tokens > 1
    graph.check(target, tmp_path, tolerance=1e-3 if is_rounded else 1e-5)


def test_compiler_dequantisation_matches_gguf_py(tmp_path):
    graph = Graph()
    for name in QUANTISED:
        add_matmul(graph, name, graph.input(create_integer_input(2, 40)), 32, is_flat=True)
    graph.check(get_default_target(), tmp_path, "--no-ternary", tolerance=1e-5)
