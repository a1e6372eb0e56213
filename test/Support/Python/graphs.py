"""Writes RLX graph JSON. Each node carries its NumPy value, which determines its shape."""

import json
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import save_file


@dataclass
class Node:
    id: int
    value: np.ndarray


def get_type_name(dtype):
    return "Bool" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def ternary(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-1, 2, shape).astype(np.float32)


class Graph:
    def __init__(self):
        self.nodes, self.outputs = [], []
        self.inputs, self.weights, self.params, self.expected = {}, {}, {}, {}

    def add(self, op, operands, value, /, **fields):
        """`op` is a name, with `fields`, or its whole JSON."""
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.nodes.append(
            {
                "id": len(self.nodes),
                "op": {op: fields} if fields else op,
                "inputs": [operand.id for operand in operands],
                "shape": {
                    "dims": [{"Static": size} for size in value.shape],
                    "dtype": get_type_name(value.dtype),
                },
                "name": None,
            }
        )
        return Node(len(self.nodes) - 1, value)

    def _add_source(self, op, tensors, value, name):
        name = name or f"t{len(self.nodes)}"
        node = self.add(op, [], value, name=name)
        tensors[name] = node.value
        return node

    def input(self, value, name=None):
        return self._add_source("Input", self.inputs, value, name)

    def weight(self, value, name=None):
        """A param that is bound when baking."""
        return self._add_source("Param", self.weights, value, name)

    def param(self, value, name=None):
        """A param that is bound at load."""
        return self._add_source("Param", self.params, value, name)

    def constant(self, value):
        return self.add("Constant", [], value, data=list(np.asarray(value).tobytes()))

    def binary(self, kind, a, b):
        function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}[kind]
        return self.add({"Binary": kind}, [a, b], function(a.value, b.value))

    def activation(self, kind, x):
        function = {"Tanh": np.tanh, "Sin": np.sin, "Neg": np.negative, "Abs": np.abs}[kind]
        return self.add({"Activation": kind}, [x], function(x.value))

    def matmul(self, a, b):
        return self.add("MatMul", [a, b], a.value @ b.value)

    def transpose(self, x, perm=(1, 0)):
        return self.add("Transpose", [x], x.value.transpose(perm), perm=list(perm))

    def expand(self, x, shape):
        return self.add("Expand", [x], np.broadcast_to(x.value, shape), target_shape=list(shape))

    def gather(self, table, indices, axis=0):
        value = table.value.take(indices.value.astype(np.int64), axis)
        return self.add("Gather", [table, indices], value, axis=axis)

    def output(self, node, name=None):
        self.nodes[node.id]["name"] = name
        self.expected[name or f"out{len(self.outputs)}"] = node.value
        self.outputs.append(node.id)
        return self

    def write(self, directory):
        """Writes the graph, and returns the arguments that pass it to `bake`."""
        path = directory / "graph.json"
        path.write_text(json.dumps({"name": "test", "nodes": self.nodes, "outputs": self.outputs}))
        if not self.weights:
            return [path]
        weights = {name: np.array(value, order="C") for name, value in self.weights.items()}
        save_file(weights, directory / "weights.safetensors")
        return [path, "--weights", directory / "weights.safetensors"]

    def bake(self, target, directory, *options):
        source, *weights = self.write(directory)
        return target.bake(source, directory / "graph.rlx", *weights, *options)

    def run(self, target, artifact, *options):
        if self.params:
            save_file(self.params, artifact.with_suffix(".params"))
            options += ("--params", artifact.with_suffix(".params"))
        return target.forward(artifact, self.inputs, *options)

    def check(self, target, directory, *options, tolerance=2e-5):
        """Checks the outputs against NumPy's, and returns the artifact."""
        artifact = self.bake(target, directory, *options)
        assert_same(self.run(target, artifact), self.expected, tolerance)
        return artifact


def assert_same(actual, expected, tolerance):
    """Floats may differ by `tolerance` times their tensor's largest magnitude."""
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        absolute_tolerance = 0
        if value.dtype.kind == "f":
            absolute_tolerance = max(tolerance, 4 * np.finfo(value.dtype).eps)
            absolute_tolerance *= np.abs(value[np.isfinite(value)]).max(initial=0)
        if absolute_tolerance:
            np.testing.assert_allclose(
                actual[name], value, 0, absolute_tolerance, err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(actual[name], value, err_msg=name, strict=True)
