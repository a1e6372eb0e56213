"""Every op of an RLX graph, with NumPy's result. A group of ops shares a graph, and so a bake.

Each function adds its ops to `graph`. `source` makes an operand: an input or a weight.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphs import normal

erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def normalize(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-3)


def rms_normalize(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)


ACTIVATIONS = {
    "Gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "GeluApprox": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "Silu": lambda x: x * sigmoid(x),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": sigmoid,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Recip": np.reciprocal,
    "Neg": np.negative,
    "Atan": np.arctan,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": erf,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "HardSigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "LogSigmoid": lambda x: -np.logaddexp(0, -x),
} | {
    name: getattr(np, name.lower())
    for name in (
        "Tanh",
        "Exp",
        "Log",
        "Sqrt",
        "Abs",
        "Sin",
        "Cos",
        "Tan",
        "Round",
        "Floor",
        "Ceil",
        "Sign",
    )
}


def add_activations(graph, source):
    x = source(np.append(3 * normal(20), np.float32([0.5, 1.5, -2.5, 30])))
    for name, function in ACTIVATIONS.items():
        with np.errstate(invalid="ignore"):
            value = function(x.value.astype(np.float64))
        graph.output(graph.add({"Activation": name}, [x], value), name)


def add_arithmetic_ops(graph, source):
    a, b = source(3 * normal(2, 3, 8)), source(normal(3, 1))
    i = source(np.array([7, -7, 2**40 + 1, -(2**62), 0, 9]))
    j = source(np.array([2, 3, 5, 7, 1, 4]))
    narrow_integers = source(np.array([200, 100, 3], np.uint8))
    common = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Mod": np.fmod}
    common |= {"Max": np.maximum, "Min": np.minimum}
    bits = {"BitAnd": np.bitwise_and, "BitOr": np.bitwise_or, "BitXor": np.bitwise_xor}
    bits |= {"Shl": np.left_shift, "Shr": np.right_shift, "Pow": np.power}
    for x, y, functions in [
        (a, b, common | {"Div": np.divide, "Atan2": np.arctan2}),
        (graph.activation("Abs", a), b, {"Pow": np.power}),
        (a, source(np.float32([3, 2, -1, 0, 1, 4, 5, -2])), {"Pow": np.power}),
        (i, j, common | bits | {"Div": lambda x, y: (x - np.fmod(x, y)) // y}),
        (narrow_integers, narrow_integers, {"Add": np.add, "Mul": np.multiply}),
    ]:
        for name, function in functions.items():
            graph.output(graph.add({"Binary": name}, [x, y], function(x.value, y.value)))
    integral = source(normal(3, 8).round())
    other = source(normal(8).round())
    for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge"):
        mask = graph.add(
            {"Compare": name},
            [integral, other],
            getattr(integral.value, f"__{name.lower()}__")(other.value),
        )
        graph.output(mask)
    graph.output(graph.add("Where", [mask, a, b], np.where(mask.value, a.value, b.value)))
    graph.output(graph.add("Fma", [a, b, other], a.value * b.value + other.value))
    graph.output(graph.add("Clamp", [a], a.value.clip(-1, 2), min=-1, max=2))
    graph.output(graph.add("Clamp", [a], a.value.clip(0), min=0, max=None))
    for x, dtype in [
        (a, "f2"),
        (a, "i4"),
        (integral, "?"),
        (i, "f4"),
        (i, "i1"),
        (i, "u4"),
        (narrow_integers, "f4"),
    ]:
        graph.output(graph.add("Cast", [x], x.value.astype(dtype), to=dtype))


def add_layout_ops(graph, source):
    x = source(normal(2, 6, 8))
    v = x.value
    ids = source(np.array([[1, 0], [5, -1]], np.float32))
    indices = source(np.random.default_rng(0).integers(0, 6, (2, 3, 8)))
    empty = source(normal(2, 0, 8))
    update, start = source(normal(2, 2, 8)), source(np.array([9], np.int32))
    amounts = [[0, 1], [2, 0], [3, 4]]
    for node in [
        graph.add("Reshape", [x], v.reshape(4, 24), new_shape=[4, -1]),
        graph.transpose(x, (2, 0, 1)),
        graph.transpose(source(normal(8, 8))),
        graph.expand(source(normal(6, 1)), (2, 6, 8)),
        graph.add("Narrow", [x], v[:, :, 3:7], axis=2, start=3, len=4),
        graph.add("Slice", [x], v[:, 5::-2], axis=1, start=5, len=3, step=-2),
        graph.add("Concat", [x, empty, update], np.hstack([v, update.value]), axis=1),
        graph.add("Concat", [x] * 11, np.dstack([v] * 11), axis=2),
        graph.add("Tile", [x], np.tile(v, [2, 1, 3]), reps=[2, 1, 3]),
        graph.add("Reverse", [x], v[::-1, :, ::-1], axes=[0, 2]),
        graph.add("Trilu", [x], np.triu(v, 1), upper=True, diagonal=1),
        graph.gather(x, ids, 1),
        graph.gather(x, ids, 2),
        graph.add("GatherElements", [x, indices], np.take_along_axis(v, indices.value, 1), axis=1),
        graph.add(
            "DynamicUpdateSlice", [x, update, start], np.hstack([v[:, :4], update.value]), axis=1
        ),
        graph.add("StopGradient", [x], v),
        graph.activation("Tanh", empty),
        graph.add(
            "Pad", [x], np.pad(v, amounts, constant_values=2), pads=amounts, mode={"Constant": 2}
        ),
        x,
        x,
    ]:
        graph.output(node)
    for mode, numpy in [("Reflect", "reflect"), ("Replicate", "edge"), ("Circular", "wrap")]:
        graph.output(graph.add("Pad", [x], np.pad(v, amounts, numpy), pads=amounts, mode=mode))


def add_reductions(graph, source):
    x = source(normal(3, 5, 16))
    v = x.value
    for name, axes in [
        ("Sum", [2, 0]),
        ("Mean", [1, 2]),
        ("Max", [1]),
        ("Min", [0, 1, 2]),
        ("Prod", [0]),
    ]:
        for keep in (False, True):
            value = getattr(v, name.lower())(tuple(axes), keepdims=keep)
            graph.output(graph.add("Reduce", [x], value, op=name, axes=axes, keep_dim=keep))
    odd = source(normal(2, 3, 45))
    graph.output(graph.add("Softmax", [odd], softmax(odd.value), axis=2))
    graph.output(graph.add("Reduce", [odd], odd.value.sum(1), op="Sum", axes=[1]))
    tied = source(normal(4, 20).round())
    ranking = np.argsort(-tied.value, kind="stable").astype(np.float32)
    gamma, beta = source(normal(16)), source(normal(16, seed=1))
    g, b = gamma.value, beta.value
    size = graph.activation("Abs", gamma)
    image, scale = source(normal(2, 4, 3, 3)), source(normal(4))
    s = scale.value[:, None, None]
    groups = normalize(image.value.reshape(2, 2, -1), 2).reshape(2, 4, 3, 3)
    for node in [
        graph.add("Softmax", [x], softmax(v), axis=-1),
        graph.add("Softmax", [x], softmax(v, 1), axis=1),
        graph.add("Cumsum", [x], v.cumsum(1) - v, axis=1, exclusive=True),
        graph.add("ArgMax", [tied], ranking[:, 0], axis=1, keep_dim=False),
        graph.add("ArgMin", [tied], np.float32(tied.value.argmin(0)[None]), axis=0, keep_dim=True),
        graph.add("TopK", [tied], ranking[:, :5], k=5),
        graph.add("RmsNorm", [x, gamma, beta], rms_normalize(v) * g + b, axis=-1, eps=1e-3),
        graph.add("LayerNorm", [x, gamma, beta], normalize(v, 2) * g + b, axis=2, eps=1e-3),
        graph.add(
            "FusedResidualRmsNorm",
            [x, x, gamma, beta],
            rms_normalize(2 * v) * g + b,
            has_bias=False,
            eps=1e-3,
        ),
        graph.add(
            "FusedResidualLN",
            [x, x, beta, gamma, beta],
            normalize(2 * v + b, 2) * g + b,
            has_bias=True,
            eps=1e-3,
        ),
        graph.add(
            "BatchNormInference",
            [x, gamma, beta, beta, size],
            (v - b) / np.sqrt(abs(g) + 1e-3) * g + b,
            eps=1e-3,
        ),
        graph.add("GroupNorm", [image, scale, scale], groups * s + s, num_groups=2, eps=1e-3),
        graph.add(
            "LayerNorm2d", [image, scale, scale], normalize(image.value, 1) * s + s, eps=1e-3
        ),
    ]:
        graph.output(node)


def add_matmuls(graph, source):
    x, bias = source(normal(2, 5, 24)), graph.weight(normal(20))
    w, up = graph.weight(normal(24, 20)), graph.weight(normal(24, 20, seed=1))
    down, experts = graph.weight(normal(20, 24)), graph.weight(normal(3, 24, 8))
    rows, ids = source(normal(4, 24)), source(np.float32([2, 0, 0, 1]))
    a, b = graph.weight(normal(24, 2)), graph.weight(normal(2, 20))
    v, y = x.value, x.value @ w.value
    silu = ACTIVATIONS["Silu"]
    grouped = np.einsum("mk,mkn->mn", rows.value, experts.value[[2, 0, 0, 1]])
    for node in [
        graph.matmul(x, w),
        graph.matmul(source(normal(24)), w),
        graph.matmul(x, source(normal(24, 7))),
        graph.matmul(down, source(normal(24, 3))),
        graph.matmul(x, source(normal(3, 1, 24, 64))),
        graph.matmul(rows, graph.transpose(down)),
        graph.add("FusedMatMulBiasAct", [x, w, bias], silu(y + bias.value), activation="Silu"),
        graph.add("FusedMatMulResidual", [x, w, graph.matmul(x, up)], y + v @ up.value),
        graph.add("LoraMatMul", [x, w, a, b], y + v @ a.value @ b.value / 2, scale=0.5),
        graph.add("GroupedMatMul", [rows, experts, ids], grouped),
        graph.add("FusedSwiGLU", [x], v[..., :12] * silu(v[..., 12:]), gate_first=False),
        graph.add(
            "Linear", [x, w, bias], np.tanh(y + bias.value), activation="Tanh", has_bias=True
        ),
        graph.add("SwiGLU", [x, up, w, down], (v @ up.value * silu(y)) @ down.value),
    ]:
        graph.output(node)


def add_attention_ops(graph, source):
    q, k, v = normal(2, 3, 4, 8), normal(2, 3, 6, 8), normal(2, 3, 6, 8, seed=1)
    scores = q @ k.swapaxes(2, 3)
    distance = np.arange(2, 6)[:, None] - np.arange(6)
    keep, bias = np.float32([[1, 1, 0, 1, 0, 1], [1, 0, 0, 0, 1, 1]]), normal(2, 3, 4, 6)
    scaled = scores / math.sqrt(8)
    layouts = [
        lambda x: x,
        lambda x: x.swapaxes(1, 2),
        lambda x: x.swapaxes(1, 2).reshape(2, -1, 24),
    ]
    for index, (kind, masks, masked, fields) in enumerate(
        [
            ("None", [], 2 * np.tanh(scores / 4), {"score_scale": 0.5, "attn_logit_softcap": 2}),
            ("Causal", [], np.where(distance >= 0, scaled, -np.inf), {}),
            (
                {"SlidingWindow": 2},
                [],
                np.where((distance >= 0) & (distance <= 2), scaled, -np.inf),
                {},
            ),
            ("Custom", [keep], np.where(keep[:, None, None], scaled, -np.inf), {}),
            ("Bias", [bias], scaled + bias, {}),
        ]
    ):
        convert_layout = layouts[index % 3]
        operands = [
            source(x) for x in (convert_layout(q), convert_layout(k), convert_layout(v), *masks)
        ]
        fields |= {"num_heads": 3, "head_dim": 8, "mask_kind": kind}
        graph.output(
            graph.add("Attention", operands, convert_layout(softmax(masked) @ v), **fields)
        )

    x, angles = normal(2, 5, 3, 8), normal(7, 4)
    operands = [source(x.reshape(2, 5, 24)), source(np.cos(angles)), source(np.sin(angles))]
    for style, count, first, second in [
        ("NeoX", 8, slice(0, 4), slice(4, 8)),
        ("NeoX", 4, slice(0, 2), slice(2, 4)),
        ("GptJ", 6, slice(0, 6, 2), slice(1, 6, 2)),
    ]:
        rotated = (x[..., first] + 1j * x[..., second]) * np.exp(
            1j * angles[:5, None, : count // 2]
        )
        y = x.copy()
        y[..., first], y[..., second] = rotated.real, rotated.imag
        graph.output(
            graph.add("Rope", operands, y.reshape(2, 5, 24), head_dim=8, n_rot=count, style=style)
        )


def extract_windows(x, size, stride, padding, dilation=1, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    span = (size - 1) * dilation + 1
    return sliding_window_view(x, (span, span), (2, 3))[
        :, :, ::stride, ::stride, ::dilation, ::dilation
    ]


def add_convolutions(graph, source):
    x = source(normal(2, 8, 7, 6))
    for outputs, groups, size, stride, padding, dilation in [
        (16, 1, 3, 1, 1, 1),
        (5, 1, 3, 2, 2, 2),
        (8, 1, 1, 1, 0, 1),
        (8, 8, 3, 1, 1, 1),
        (6, 2, 2, 1, 0, 1),
    ]:
        w, bias = (
            graph.weight(normal(outputs, 8 // groups, size, size)),
            graph.weight(normal(outputs)),
        )
        parts = np.split(extract_windows(x.value, size, stride, padding, dilation), groups, 1)
        filters = np.split(w.value, groups)
        y = np.hstack(
            [np.einsum("nchwij,ocij->nohw", *pair) for pair in zip(parts, filters, strict=True)]
        )
        fields = {"kernel_size": [size] * 2, "stride": [stride] * 2, "padding": [padding] * 2}
        fields |= {"dilation": [dilation] * 2, "groups": groups}
        convolved = graph.add("Conv", [x, w], y, **fields)
        fused = np.maximum(2 * y + bias.value[:, None, None], 0)
        fields |= {"activation": "Relu", "has_residual": True}
        graph.output(graph.add("FusedConvBiasAct", [x, w, bias, convolved], fused, **fields))
    pads = [[0, 0], [0, 0], [0, 1], [2, 0]]
    padded = graph.add(
        "Pad", [convolved], np.pad(convolved.value, pads), pads=pads, mode={"Constant": 0}
    )
    graph.output(graph.add("Concat", [padded] * 2, np.hstack([padded.value] * 2), axis=1))
    fields = {"kernel_size": [3, 3], "stride": [2, 2], "padding": [1, 1]}
    graph.output(
        graph.add(
            "Pool", [x], extract_windows(x.value, 3, 2, 1).mean((4, 5)), kind="Mean", **fields
        )
    )
    largest = extract_windows(x.value, 3, 2, 1, fill=-np.inf).max((4, 5))
    graph.output(graph.add("Pool", [x], largest, kind="Max", **fields))


GROUPS = [
    add_activations,
    add_arithmetic_ops,
    add_layout_ops,
    add_reductions,
    add_matmuls,
    add_attention_ops,
    add_convolutions,
]
