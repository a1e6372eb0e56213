"""Each op of an RLX graph against NumPy."""

import numpy as np
import pytest

from graph_ops import GROUPS, add_activations
from graphs import Graph, assert_same
from rlxc import get_default_target


@pytest.mark.parametrize("group", GROUPS)
def test_ops_on_inputs(group, backend, tmp_path):
    graph = Graph()
    group(graph, graph.input)
    graph.check(backend, tmp_path)


@pytest.mark.parametrize("group", GROUPS)
def test_ops_when_folded(group, tmp_path):
    graph = Graph()
    group(graph, graph.weight)
    graph.check(get_default_target(), tmp_path)


def test_activations_on_every_variant(target, tmp_path):
    graph = Graph()
    add_activations(graph, graph.input)
    graph.check(target, tmp_path)


def test_bf16_rounds_to_even(backend, tmp_path):
    graph = Graph()
    x = graph.input(np.float32([1 + 2**-8, 1 + 3 * 2**-8, -3.1415927, np.nan]))
    narrow = graph.add("Cast", [x], x.value, to="BF16")
    graph.nodes[-1]["shape"]["dtype"] = "BF16"
    rounded = np.float32([1, 1 + 2**-6, -3.140625, np.nan])
    graph.output(graph.add("Cast", [narrow], rounded, to="F32")).check(backend, tmp_path)


def test_random_ops_match_their_distributions_and_vary_per_forward(backend, tmp_path):
    graph, placeholder = Graph(), np.zeros(4000, np.float32)
    graph.output(graph.add("RngNormal", [], placeholder, mean=1, scale=2, key=2**63 + 5), "normal")
    graph.output(graph.add("RngUniform", [], placeholder, low=-1, high=3, key=7), "uniform")
    logits = graph.expand(graph.input(np.log(np.float32([0.1, 0.4, 0.05, 0.25, 0.2]))), (4000, 5))
    samplers = {
        "all": ((0, 1, 1), [0.1, 0.4, 0.05, 0.25, 0.2]),
        "top_k": ((2, 1, 0.5), [0, 0.16, 0, 0.0625, 0]),
        "nucleus": ((0, 0.8, 1), [0, 0.4, 0, 0.25, 0.2]),
        "greedy": ((0, 1, 0), [0, 1, 0, 0, 0]),
    }
    for name, ((k, p, temperature), _) in samplers.items():
        fields = {"top_k": k, "top_p": p, "temperature": temperature, "seed": 3}
        graph.output(graph.add("Sample", [logits], placeholder, **fields), name)
    artifact = graph.bake(backend, tmp_path)
    first, second = graph.run(backend, artifact), graph.run(backend, artifact, "--forwards", 2)

    assert_same(graph.run(backend, artifact), first, 0)
    assert np.allclose([first["normal"].mean(), first["normal"].std()], [1, 2], atol=0.1)
    assert np.allclose(np.quantile(first["uniform"], [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.1)
    for name in ("normal", "uniform"):
        assert abs(np.corrcoef(first[name], second[name])[0, 1]) < 0.06
    for name, (_, weights) in samplers.items():
        counts = np.bincount(first[name].astype(int), minlength=5) / 4000
        assert np.allclose(counts, np.divide(weights, sum(weights)), atol=0.03)
        assert not counts[np.equal(weights, 0)].any()


def test_softplus_has_relative_accuracy_for_negative_inputs(tmp_path):
    graph, x = Graph(), np.linspace(-60, 20, 161, dtype=np.float32)
    expected = np.logaddexp(0, x.astype(np.float64))
    graph.output(graph.add({"Activation": "Softplus"}, [graph.input(x)], expected), "y")
    target = get_default_target()
    actual = graph.run(target, graph.bake(target, tmp_path))["y"]
    np.testing.assert_allclose(actual, expected, rtol=2e-5)
