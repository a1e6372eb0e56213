"""Bundles in the form that RLX's PyTorch exporter writes."""

import json

import numpy as np
from safetensors.numpy import save_file

from graphs import Graph, assert_same, normal
from rlxc import expect_rlxc_error, get_default_target, inspect


def write_bundle(graph, directory, weights, zero_params=(), **fields):
    for node in graph.nodes:
        if node["inputs"]:
            node["op"] = {"Mir": node["op"]}
    module = {"name": "model", "nodes": graph.nodes, "outputs": graph.outputs}
    (directory / "model.hir.json").write_text(
        json.dumps(module | {"output_names": [], "fusion_policy": "Direct"} | fields)
    )
    metadata = {"name": "model", "inputs": [], "output_count": 1, "zero_params": zero_params}
    (directory / "meta.json").write_text(json.dumps(metadata))
    if weights:
        save_file(weights, directory / "weights.safetensors")
    else:
        (directory / "weights.safetensors").touch()
    return directory


def check_bundle(graph, directory, *options):
    target = get_default_target()
    artifact = target.bake(directory, directory / "bundle.rlx", *options)
    assert_same(graph.run(target, artifact), graph.expected, 1e-6)
    return artifact


def test_symbolic_dimension(tmp_path):
    graph = Graph()
    y = graph.matmul(graph.input(normal(3, 8), "x"), graph.weight(normal(8, 4), "w"))
    graph.output(graph.binary("Add", y, graph.param(normal(4), "bias")), "y")
    for node in graph.nodes:
        if node["shape"]["dims"][0] == {"Static": 3}:
            node["shape"]["dims"][0] = {"Dynamic": 0}
    write_bundle(graph, tmp_path, graph.weights)
    for symbol in ("0", "batch"):
        check_bundle(graph, tmp_path, "--dim", f"{symbol}=3")


def test_zero_params_integer_buffers_and_unused_params(tmp_path):
    graph = Graph()
    x, gamma = graph.input(normal(3, 8), "x"), graph.weight(normal(8), "norm.weight")
    beta = graph.weight(np.zeros(8, np.float32), "_rlx_zero_beta_0")
    value = x.value / np.sqrt((x.value**2).mean(-1, keepdims=True) + 1e-3) * gamma.value
    normalized = graph.add("RmsNorm", [x, gamma, beta], value, axis=-1, eps=1e-3)
    # The exporter declares an integer buffer as f32, and stores it as integers.
    positions = graph.weight(np.float32([2, 0]), "position_ids")
    indices = graph.add("Cast", [positions], positions.value.astype(np.int64), to="I64")
    graph.output(graph.gather(normalized, indices), "gather_1")
    graph.add("Fft", [graph.weight(np.float32(0), "num_batches_tracked")], np.float32(0))
    graph.weight(normal(4), "never_stored")
    weights = {
        "norm.weight": gamma.value,
        "position_ids": indices.value,
        "num_batches_tracked": np.array(2**40),
    }
    graph.expected = {"hidden": graph.expected["gather_1"]}
    zero_params = [["_rlx_zero_beta_0", 8]]
    write_bundle(graph, tmp_path, weights, zero_params, output_names=[[0, "hidden"]])
    assert not inspect(check_bundle(graph, tmp_path))["model"].get("params")

    save_file(
        weights | {"position_ids": np.array([2**24 + 1, 0])}, tmp_path / "weights.safetensors"
    )
    message = expect_rlxc_error("bake", tmp_path, "-o", tmp_path / "bundle.rlx")
    assert "cannot represent its value 16777217" in message


def test_empty_weights_file_of_a_model_without_params(tmp_path):
    graph = Graph()
    graph.output(graph.activation("Tanh", graph.input(normal(4))))
    check_bundle(graph, write_bundle(graph, tmp_path, {}))
