"""ONNX graphs with random weights, in the shapes of common image networks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

WIDTH = 2048
OPSET = helper.make_opsetid("", 20)
random = np.random.default_rng(0)


class Chain:
    """An ONNX graph whose input is "x" and whose output is its last node."""

    def __init__(self, *shape: int) -> None:
        self.inputs = {"x": random.normal(size=shape).astype(np.float32)}
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, op: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        names = [
            operand if isinstance(operand, str) else self._add_weight(operand)
            for operand in operands
        ]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return f"v{len(self.nodes) - 1}"

    def _add_weight(self, value: NDArray[Any]) -> str:
        name = f"w{len(self.weights)}"
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.weights.append(numpy_helper.from_array(value, name))
        return name

    def save(self, path: Path) -> Path:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.inputs["x"].shape)
        y = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.weights)
        onnx.save(helper.make_model_gen_version(graph, opset_imports=[OPSET]), path)
        return path


def make_dense_weight(rows: int = WIDTH, columns: int = WIDTH) -> NDArray[Any]:
    return random.normal(0, rows**-0.5, (rows, columns))


class ImageNetwork(Chain):
    """For one image of 224 x 224. Batch norms are folded in, as exporters leave them."""

    def __init__(self) -> None:
        super().__init__(1, 3, 224, 224)

    def convolve(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        shape = (outputs, inputs // groups, size, size)
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        window = {"strides": [stride] * 2, "pads": [size % 2 * (size // 2)] * 4, "group": groups}
        return self.add("Conv", x, weight, random.normal(0, 0.1, outputs), **window)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.add(
            "Add",
            self.add("MatMul", x, make_dense_weight(inputs, outputs)),
            make_dense_weight(outputs, 1)[:, 0],
        )

    def classify(self, x: str, channels: int) -> "ImageNetwork":
        self.linear(self.add("Flatten", self.add("GlobalAveragePool", x)), channels, 1000)
        return self


def build_resnet(depths: list[int], has_bottlenecks: bool) -> Chain:
    net, channels = ImageNetwork(), 64
    x = net.add("Relu", net.convolve("x", 3, channels, 7, 2))
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        inner = 64 << stage
        outer = 4 * inner if has_bottlenecks else inner
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if has_bottlenecks:
                y = net.add("Relu", net.convolve(x, channels, inner, 1))
                y = net.add("Relu", net.convolve(y, inner, inner, 3, stride))
            else:
                y = net.add("Relu", net.convolve(x, channels, inner, 3, stride))
            y = net.convolve(y, inner, outer, 1 if has_bottlenecks else 3)
            if channels != outer:
                x = net.convolve(x, channels, outer, 1, stride)
            x, channels = net.add("Relu", net.add("Add", x, y)), outer
    return net.classify(x, channels)


def build_mobilenet() -> Chain:
    net, channels = ImageNetwork(), 32

    def clip(x: str) -> str:
        return net.add("Clip", x, np.array(0.0), np.array(6.0))

    x = clip(net.convolve("x", 3, channels, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outer, depth, stride in stages:
        for block in range(depth):
            inner = channels if outer == 16 else 6 * channels
            y = x if inner == channels else clip(net.convolve(x, channels, inner, 1))
            y = clip(net.convolve(y, inner, inner, 3, 1 if block else stride, inner))
            y = net.convolve(y, inner, outer, 1)
            x, channels = net.add("Add", x, y) if block else y, outer
    return net.classify(clip(net.convolve(x, channels, 1280, 1)), 1280)


def build_vision_transformer(width: int = 384, heads: int = 6) -> Chain:
    net = ImageNetwork()

    def norm(x: str) -> str:
        return net.add("LayerNormalization", x, np.ones(width), np.zeros(width))

    def split(x: str, *perm: int) -> str:
        rows = net.add("Reshape", net.linear(x, width, width), np.array([1, 197, heads, -1]))
        return net.add("Transpose", rows, perm=perm)

    x = net.add("Reshape", net.convolve("x", 3, width, 16, 16), np.array([1, width, 196]))
    x = net.add(
        "Concat", make_dense_weight(1, width)[None], net.add("Transpose", x, perm=[0, 2, 1]), axis=1
    )
    x = net.add("Add", x, make_dense_weight(197, width))
    for _ in range(12):
        y = norm(x)
        scores = net.add("MatMul", split(y, 0, 2, 1, 3), split(y, 0, 2, 3, 1))
        probabilities = net.add("Softmax", net.add("Div", scores, np.array((width / heads) ** 0.5)))
        y = net.add(
            "Transpose", net.add("MatMul", probabilities, split(y, 0, 2, 1, 3)), perm=[0, 2, 1, 3]
        )
        y = net.linear(net.add("Reshape", y, np.array([1, 197, width])), width, width)
        x = net.add("Add", x, y)
        y = net.add("Gelu", net.linear(norm(x), width, 4 * width))
        x = net.add("Add", x, net.linear(y, 4 * width, width))
    net.linear(net.add("Gather", norm(x), np.array(0), axis=1), width, 1000)
    return net


NETWORKS: dict[str, Callable[[], Chain]] = {
    "ResNet-18": lambda: build_resnet([2, 2, 2, 2], has_bottlenecks=False),
    "ResNet-50": lambda: build_resnet([3, 4, 6, 3], has_bottlenecks=True),
    "MobileNetV2": build_mobilenet,
    "ViT-S/16": build_vision_transformer,
}
