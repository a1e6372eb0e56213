"""ONNX models against the standard's own cases and against onnxruntime."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, compose, helper, numpy_helper

from graphs import assert_same, normal
from networks import Chain
from onnx_cases import DOCUMENTED_OPS, list_standard_cases, to_array
from paths import shared
from rlxc import expect_rlxc_error, get_default_target, inspect

# The operands from this index on determine a shape, so they must be constants.
FIRST_CONSTANT_OPERAND = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    (
        "CumSum",
        "Dropout",
        "Expand",
        "Pad",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "TopK",
        "Trilu",
        "Unsqueeze",
    ),
    1,
)


@pytest.mark.parametrize(
    "ops", [DOCUMENTED_OPS[start::6] for start in range(6)], ids=lambda ops: ops[0]
)
def test_conformance(ops, backend, tmp_path):
    """The cases share one model, and so one bake."""
    combined, inputs, expected = helper.make_graph([], "cases", [], []), {}, {}
    cases = [case for case in list_standard_cases() if case.model.graph.node[0].op_type in ops]
    assert {case.model.graph.node[0].op_type for case in cases} == set(ops)
    for case in cases:
        graph = compose.add_prefix_graph(case.model.graph, f"{case.name}.")
        (node,), (given, reference) = graph.node, case.data_sets[0]
        constant_names = node.input[
            FIRST_CONSTANT_OPERAND.get(node.op_type, 1 if "Reduce" in node.op_type else 99) :
        ]
        for info, value in zip(graph.input, map(to_array, given), strict=True):
            if info.name in constant_names:
                combined.initializer.append(numpy_helper.from_array(value, info.name))
            else:
                combined.input.append(info)
                inputs[info.name] = value
        combined.node.append(node)
        combined.output.extend(graph.output)
        for info, value in zip(graph.output, reference, strict=True):
            expected[info.name] = (to_array(value), case)
    onnx.save(helper.make_model(combined), tmp_path / "cases.onnx")
    actual = backend.forward(backend.bake(tmp_path / "cases.onnx", tmp_path / "cases.rlx"), inputs)

    def is_close(name, value, case):
        if (actual[name].dtype, actual[name].shape) != (value.dtype, value.shape):
            return False
        if value.dtype.kind != "f":
            return np.array_equal(actual[name], value)
        return np.allclose(actual[name], value, case.rtol, max(case.atol, 1e-6), equal_nan=True)

    assert not [name for name, reference in expected.items() if not is_close(name, *reference)]


def run_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def test_mnist(target, tmp_path):
    directory = shared("data/onnx/mnist-8")
    artifact = target.bake(directory / "model.onnx", tmp_path / "mnist.rlx")
    for index in range(3):
        image, scores = (
            numpy_helper.to_array(
                onnx.load_tensor(directory / f"test_data_set_{index}/{name}_0.pb")
            )
            for name in ("input", "output")
        )
        actual = target.forward(artifact, {"Input3": image})
        assert_same(actual, {"Plus214_Output_0": scores}, 1e-5)
        assert_same(actual, run_onnxruntime(directory / "model.onnx", {"Input3": image}), 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_random_convolutions(seed, tmp_path):
    """Large enough for several blocks of rows, and for loops that nest."""
    random = np.random.default_rng(seed)
    channels = int(random.choice([1, 3, 8]))
    chain, x = Chain(2, channels, 29, 34), "x"
    for _ in range(3):
        groups = channels if random.random() < 0.3 else 1
        outputs = channels if groups > 1 else int(random.choice([5, 16, 24, 80]))
        sizes = random.integers(1, 4, 2)
        window = {
            "strides": random.integers(1, 3, 2).tolist(),
            "dilations": random.choice([1, 1, 2], 2).tolist(),
            "pads": random.integers(0, 3, 4).tolist(),
        }
        weight = random.normal(0, channels**-0.5, (outputs, channels // groups, *sizes))
        x = chain.add("Conv", x, weight, random.normal(size=outputs), group=groups, **window)
        x, channels = chain.add("Relu", x) if seed % 2 else x, outputs
    path, target = chain.save(tmp_path / "m.onnx"), get_default_target()
    actual = target.forward(target.bake(path, tmp_path / "m.rlx"), chain.inputs)
    assert_same(actual, run_onnxruntime(path, chain.inputs), 1e-5)


@pytest.mark.parametrize("channels", [6, 32])
def test_padded_windows(channels, backend, tmp_path):
    """Small windows test for their padding, and large ones are unrolled by the row."""
    chain = Chain(2, channels, 11, 9)

    def convolve(x, sizes, groups=channels, **window):
        weight = normal(channels, channels // groups, *sizes) / np.prod(sizes) ** 0.5
        return chain.add("Conv", x, weight, normal(channels), group=groups, **window)

    x = convolve("x", (1, 1), groups=1)
    x = convolve(x, (3, 3), pads=[1, 2, 0, 1])
    x = convolve(x, (5, 7), pads=[2, 3, 2, 3])
    x = chain.add("MaxPool", x, kernel_shape=[2, 3], pads=[0, 1, 1, 1])
    x = chain.add("Pad", x, np.array([0, 0, 2, 0, 0, 0, 0, 1]), np.array(1.5))
    x = convolve(x, (3, 2), pads=[1, 1, 1, 0], strides=[2, 1], dilations=[1, 2])
    x = convolve(x, (3, 3), groups=2, pads=[1] * 4)
    chain.add("Sub", x, chain.add("GlobalAveragePool", x))
    path = chain.save(tmp_path / "m.onnx")
    actual = backend.forward(backend.bake(path, tmp_path / "m.rlx"), chain.inputs)
    assert_same(actual, run_onnxruntime(path, chain.inputs), 1e-5)


def test_trained_encoder(backend, tmp_path):
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"cannot download all-MiniLM-L6-v2: {error}")
    batch, length = (1, 6) if backend.is_emulated else (2, 48)
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, -2:] = 0
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sizes = ["--dim", f"batch_size={batch}", "--dim", f"sequence_length={length}"]
    artifact = backend.bake(path, tmp_path / "encoder.rlx", *sizes)
    assert_same(backend.forward(artifact, inputs), run_onnxruntime(path, inputs), 2e-5)


def create_small_model(*nodes, opset=11):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4, 8])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weight = numpy_helper.from_array(normal(8, 6), "w")
    graph = helper.make_graph(nodes, "small", [x], [y], [weight])
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", opset)])


def test_external_data_and_an_early_opset(tmp_path):
    model = create_small_model(
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Slice", ["a"], ["b"], starts=[1], ends=[9], axes=[2]),
        helper.make_node("Clip", ["b"], ["c"], min=-1.0),
        helper.make_node("Softmax", ["c"], ["y"]),
        opset=9,
    )
    path, inputs = tmp_path / "m.onnx", {"x": normal(2, 4, 8)}
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    artifact = get_default_target().bake(path, tmp_path / "m.rlx", "--dim", "batch=2")
    assert_same(get_default_target().forward(artifact, inputs), run_onnxruntime(path, inputs), 1e-5)
    assert len(inspect(artifact)["provenance"]["source_sha256"]) == 2

    (tmp_path / "m.data").write_bytes(bytes(10))
    assert "'w' is not within" in expect_rlxc_error(
        "bake", path, "-o", artifact, "--dim", "batch=2"
    )
    model.graph.initializer[0].external_data[0].value = "../m.data"
    path.write_bytes(model.SerializeToString())
    assert "outside the model's directory" in expect_rlxc_error(
        "bake", path, "-o", artifact, "--dim", "batch=2"
    )


def write_external_data_model(directory):
    directory.mkdir(parents=True)
    model = create_small_model(helper.make_node("MatMul", ["x", "w"], ["y"]))
    path = directory / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def move_and_link(path, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)
    path.symlink_to(os.path.relpath(destination, path.parent))


@pytest.mark.parametrize("link", ["file", "directory"])
def test_external_data_cannot_link_outside_the_model_directory(link, tmp_path):
    path = write_external_data_model(tmp_path / "model")
    # Its name has that of the model's directory as a prefix.
    private = tmp_path / "model-private/m.data"
    move_and_link(path.with_name("m.data"), private)
    if link == "directory":
        path.with_name("data").symlink_to(private.parent)
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = "data/m.data"
        path.write_bytes(model.SerializeToString())
    message = expect_rlxc_error("bake", path, "-o", tmp_path / "m.rlx", "--dim", "batch=1")
    assert f"resolves to {private}, outside the model's directory" in message


def test_external_data_in_the_hugging_face_cache(tmp_path):
    repository = tmp_path / "hub/models--owner--name"
    path = write_external_data_model(repository / "snapshots/revision/onnx")
    inputs = {"x": normal(1, 4, 8)}
    expected = run_onnxruntime(path, inputs)
    move_and_link(path, repository / "blobs/1111")
    move_and_link(path.with_name("m.data"), repository / "blobs/2222")
    # Large files are deduplicated across repositories.
    move_and_link(repository / "blobs/2222", tmp_path / "hub/blobs/33/3333")
    target = get_default_target()
    artifact = target.bake(path, tmp_path / "m.rlx", "--dim", "batch=1")
    assert_same(target.forward(artifact, inputs), expected, 1e-5)


def test_unused_nodes_and_initializers_need_no_support(tmp_path):
    model = create_small_model(
        helper.make_node("MatMul", ["x", "w"], ["y"]), helper.make_node("Det", ["f64"], ["unused"])
    )
    model.graph.initializer.extend(
        [
            numpy_helper.from_array(np.eye(2), "f64"),
            helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]),
        ]
    )
    onnx.save(model, tmp_path / "m.onnx")
    target, x = get_default_target(), normal(1, 4, 8)
    artifact = target.bake(tmp_path / "m.onnx", tmp_path / "m.rlx", "--dim", "batch=1")
    assert_same(target.forward(artifact, {"x": x}), {"y": x @ normal(8, 6)}, 1e-5)


def create_single_node_model(op, opset, inputs, results=1, **attributes):
    """Returns the model, and its inputs by name."""
    inputs = {f"x{index}": value for index, value in enumerate(inputs)}
    outputs = [f"y{index}" for index in range(results)]
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    node = helper.make_node(op, inputs, outputs, **attributes)
    graph = helper.make_graph([node], op, given, map(helper.make_empty_tensor_value_info, outputs))
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets), inputs


IMAGE, ONE = normal(1, 4, 5, 5), np.float32([1.5])
# The standard's cases omit these, because they cover only each op's latest version.
EDGE_CASES = {
    "per-group-scale": (
        "GroupNormalization",
        18,
        [IMAGE, normal(2), -normal(2)],
        {"num_groups": 2},
    ),
    "rank-1-batch-norm": ("BatchNormalization", 15, [normal(5), ONE, -ONE, ONE, ONE], {}),
    "large-exponents": ("Pow", 15, [np.int64([0, -1, -1, 1]), np.int64([64, 64, 129, 999])], {}),
}


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_cases(name, tmp_path):
    op, opset, inputs, attributes = EDGE_CASES[name]
    model, inputs = create_single_node_model(op, opset, inputs, **attributes)
    onnx.save(model, path := tmp_path / "m.onnx")
    actual = get_default_target().forward(
        get_default_target().bake(path, tmp_path / "m.rlx"), inputs
    )
    assert_same(actual, run_onnxruntime(path, inputs), 1e-3)


def test_rms_norm_result_has_the_scale_type(tmp_path):
    onnx.save(
        create_single_node_model("RMSNormalization", 23, [np.float16(ONE), ONE])[0],
        tmp_path / "m.onnx",
    )
    artifact = get_default_target().bake(tmp_path / "m.onnx", tmp_path / "m.rlx")
    assert_same(
        get_default_target().forward(artifact, {"x0": np.float16(ONE), "x1": ONE}),
        {"y0": ONE},
        1e-5,
    )


def test_merged_protobuf_messages(tmp_path):
    """The graph is in two messages, a repeated field's last value applies, producer is unset."""
    model = create_small_model(helper.make_node("MatMul", ["x", "w"], ["y"]))
    rest = onnx.ModelProto(graph=onnx.GraphProto(initializer=model.graph.initializer))
    del model.graph.initializer[:]
    model.model_version = 3
    early, late = b"\x12\x05small", b"\x12\x00\x12\x03big"
    path, inputs = tmp_path / "m.onnx", {"x": normal(1, 4, 8)}
    path.write_bytes(model.SerializeToString().replace(early, late) + rest.SerializeToString())
    artifact = get_default_target().bake(path, tmp_path / "m.rlx", "--dim", "batch=1")
    assert_same(get_default_target().forward(artifact, inputs), run_onnxruntime(path, inputs), 1e-5)
    assert inspect(artifact)["model"]["name"] == onnx.load(path).graph.name == "big"


def create_extended_model(field, value):
    model, inputs = create_single_node_model("Relu", 14, [ONE])
    getattr(model.graph, field).append(value)
    return model, inputs


INVALID_MODELS = {
    "from 7 to 29": create_single_node_model("Relu", 30, [ONE]),
    "training mode": create_single_node_model(
        "BatchNormalization", 9, [IMAGE, *[normal(4)] * 4], results=5
    ),
    "cannot be 'SAME'": create_single_node_model(
        "MaxPool", 12, [IMAGE], kernel_shape=[2, 2], auto_pad="SAME"
    ),
    "cannot be 'erf'": create_single_node_model("Gelu", 20, [ONE], approximate="erf"),
    "not of its type": create_extended_model(
        "initializer", TensorProto(data_type=1, int32_data=[1])
    ),
    "sparse": create_extended_model("sparse_initializer", onnx.SparseTensorProto()),
}


@pytest.mark.parametrize("cause", INVALID_MODELS)
def test_invalid_model_is_rejected(cause, tmp_path):
    onnx.save(INVALID_MODELS[cause][0], tmp_path / "m.onnx")
    assert cause in expect_rlxc_error("bake", tmp_path / "m.onnx", "-o", tmp_path / "m.rlx")


def test_errors_list_all_unsupported_features(tmp_path):
    path, output = tmp_path / "m.onnx", ("-o", tmp_path / "m.rlx")
    nodes = [
        helper.make_node("Det", ["x"], ["a"], "first"),
        helper.make_node("Det", ["a"], ["b"]),
        helper.make_node("Cast", ["b"], ["c"], to=TensorProto.DOUBLE),
        helper.make_node("Relu", ["c"], ["y"], domain="com.example"),
    ]
    onnx.save(create_small_model(*nodes), path)
    listed = "Det (nodes 'first', 1), com.example.Relu (node 3), the type f64 (node 2)"
    assert listed in expect_rlxc_error("bake", path, *output)

    onnx.save(create_small_model(helper.make_node("MatMul", ["w", "x"], ["y"], "product")), path)
    assert "--dim batch=SIZE" in expect_rlxc_error("bake", path, *output)
    assert "--dim takes batch" in expect_rlxc_error("bake", path, *output, "--dim", "size=1")
    assert "node 'product' (MatMul): cannot multiply [8, 6] by [1, 4, 8]" in expect_rlxc_error(
        "bake", path, *output, "--dim", "batch=1"
    )
    path.write_bytes(path.read_bytes()[:100])
    assert "truncated" in expect_rlxc_error("bake", path, *output)
