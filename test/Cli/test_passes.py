"""The weight passes, through `bake`."""

import json
import re

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from cases import BLOCKS, blocks, floats, small
from generate import random_tokens, uniform
from gguf_writer import write_gguf
from graphs import Graph, assert_same, normal, ternary
from reference import Reference, assert_close
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc, run_rlxc

Q8_0, TQ2_0 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.TQ2_0
# With int8 activations.
INT8_TOLERANCE = 0.03


def get_weight_table(artifact):
    return {row["name"]: row for row in inspect(artifact)["weights"]}


def get_nonzero_stats(artifact):
    return {name: count for name, count in inspect(artifact)["stats"].items() if count}


def dump_weight(artifact, name):
    return invoke_rlxc("inspect", artifact, "--dump-weight", name).stdout


def quantize_padded(rows, kind):
    block = gguf.GGML_QUANT_SIZES[kind][0]
    return gguf.quantize(np.pad(rows, [(0, 0), (0, -rows.shape[1] % block)]), kind)


def build_matmul_graph(weight, rows=3):
    graph = Graph()
    x = graph.input(normal(rows, weight.shape[-2]))
    return graph.output(graph.matmul(x, graph.weight(weight, "w")))


@pytest.mark.parametrize("k_size", [512, 784])
@pytest.mark.parametrize("rows", [1, 9])
def test_ternary_is_packed_without_loss(backend, tmp_path, k_size, rows):
    weight = ternary(k_size, 20) * np.float32(0.375)
    artifact = build_matmul_graph(weight, rows).check(backend, tmp_path, tolerance=2e-6)
    expected = quantize_padded(weight.T, TQ2_0)
    row = get_weight_table(artifact)["w"]
    assert (row["encoding"], row["shape"], row["bytes"]) == (
        "gguf_tq2_0",
        [k_size, 20],
        expected.size,
    )
    assert dump_weight(artifact, "w") == expected.tobytes()


@pytest.mark.parametrize("k_size", [64, 48])
def test_q8_0_matches_gguf_py(backend, tmp_path, k_size):
    weight = normal(k_size, 20)
    # Halves, a block of zeros, and one whose scale is subnormal.
    weight[:32, 0], weight[:32, 1] = np.append(np.arange(31) - 15.5, 127), 0
    weight[:32, 2] *= 1e-4
    artifact = build_matmul_graph(weight).check(
        backend, tmp_path, "--opt", "size", tolerance=INT8_TOLERANCE
    )
    assert dump_weight(artifact, "w") == quantize_padded(weight.T, Q8_0).tobytes()
    restored = gguf.dequantize(quantize_padded(weight.T, Q8_0), Q8_0)[:, :k_size].T
    error = np.linalg.norm(restored - weight) / np.linalg.norm(weight)
    assert f"RMS error of {100 * error:.2g}%" in get_weight_table(artifact)["w"]["note"]


def test_a_transposed_weight_is_packed_or_skipped(tmp_path):
    graph = Graph()
    x = graph.input(normal(2, 256))
    for name, weight in [("w", ternary(8, 256)), ("zero", np.zeros((8, 256), np.float32))]:
        graph.output(graph.matmul(x, graph.transpose(graph.weight(weight, name))))
    artifact = graph.check(get_default_target(), tmp_path)
    assert get_nonzero_stats(artifact) == {
        "skipped_zero_matmuls": 1,
        "ternary_packed": 1,
        "weights_unfolded": 1,
    }
    assert get_weight_table(artifact)["w"]["shape"] == [256, 8]


def test_shared_weight_is_stored_once(backend, tmp_path):
    graph = Graph()
    w = graph.weight(ternary(300, 12), "w")
    for seed in range(2):
        graph.output(graph.matmul(graph.input(normal(2, 300, seed=seed)), w))
    graph.output(graph.matmul(graph.input(normal(2, 12)), graph.transpose(w)))
    graph.output(graph.gather(w, graph.input(np.array([299, 0, 17]))))
    artifact = graph.check(backend, tmp_path)
    assert get_nonzero_stats(artifact) == {"ternary_packed": 1, "weights_unfolded": 1}


@pytest.mark.parametrize(("kind", "k_size"), [(Q8_0, 48), (TQ2_0, 784)])
@pytest.mark.parametrize("straddles", [False, True])
def test_imported_blocks_may_straddle_rows(tmp_path, kind, k_size, straddles):
    weight, graph = ternary(16, k_size), Graph()
    data = quantize_padded(weight.reshape(1, -1) if straddles else weight, kind)
    x = graph.input(normal(3, k_size))
    operands = [x, graph.weight(data.ravel(), "w")]
    graph.output(
        graph.add("DequantMatMul", operands, x.value @ weight.T, scheme=f"Gguf{kind.name}")
    )
    artifact = graph.check(get_default_target(), tmp_path, tolerance=INT8_TOLERANCE)
    assert get_weight_table(artifact)["w"]["shape"] == [k_size, 16]


@pytest.mark.parametrize(("batch", "encoding"), [(1, "gguf_tq2_0"), (3, "f32")])
def test_rank_3_weight(tmp_path, batch, encoding):
    row = get_weight_table(
        build_matmul_graph(ternary(batch, 256, 8)).check(get_default_target(), tmp_path)
    )["w"]
    assert row["encoding"] == encoding
    assert row["note"]


def test_zero_lora_branch_is_eliminated(backend, tmp_path):
    graph = Graph()
    x, other = (
        graph.input(normal(3, 16).astype(np.float16)),
        graph.input(np.ones((3, 4), np.float16)),
    )
    base = graph.matmul(x, graph.weight(normal(16, 8).astype(np.float16), "w"))
    zeros = graph.weight(np.zeros((4, 8), np.float16), "b")
    low = graph.matmul(graph.matmul(x, graph.weight(np.ones((16, 4), np.float16), "a")), zeros)
    graph.output(graph.binary("Add", base, graph.binary("Mul", low, graph.constant(np.float16(2)))))
    graph.output(graph.matmul(other, zeros))
    for node in graph.nodes:
        dimensions = node["shape"]["dims"]
        dimensions[:] = [{"Dynamic": 1} if size == {"Static": 3} else size for size in dimensions]
    artifact = graph.check(backend, tmp_path, "--dim", "1=3")
    assert list(get_weight_table(artifact)) == ["w"]
    assert get_nonzero_stats(artifact)["skipped_zero_matmuls"] == 2
    assert len(inspect(artifact)["model"]["inputs"]) == 2


@pytest.mark.parametrize("data", [[], [0] * 4])
def test_truncated_constant_is_rejected(tmp_path, data):
    graph = Graph()
    graph.output(graph.matmul(graph.input(normal(1, 2)), graph.constant(normal(2, 2))))
    graph.nodes[1]["op"]["Constant"]["data"] = data
    message = expect_rlxc_error("bake", *graph.write(tmp_path), "-o", tmp_path / "g.rlx")
    assert f"node 1 (Constant): f32 [2, 2] takes 16 bytes, but it has {len(data)}" in message


def test_generated_names_do_not_collide(tmp_path):
    graph = Graph()
    x = graph.binary("Add", graph.input(normal(4)), graph.constant(normal(4, seed=1)))
    for seed, name in enumerate(["w1", "constant", "constant.1"]):
        x = graph.binary("Mul", x, graph.weight(normal(4, seed=2 + seed), name))
    artifact = graph.output(x).check(get_default_target(), tmp_path)
    assert len(get_weight_table(artifact)) == 4
    assert dump_weight(artifact, "constant") == graph.weights["constant"].tobytes()


def test_weight_encodings_and_exact_integers(tmp_path):
    graph, ids = Graph(), np.array([1, 0])
    graph.output(graph.gather(graph.weight(np.float16([1, 2]), "half"), graph.input(ids)))
    graph.output(
        graph.gather(graph.weight(np.array([2**24 + 1, 2**62 + 1]), "long"), graph.input(ids))
    )
    blocks = np.random.default_rng(0).integers(0, 256, (4, 144), np.uint8)
    blocks[:, :4] = np.float16([0.01, 0.08]).view(np.uint8)
    x = graph.input(normal(2, 256))
    y = x.value @ gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_K).T
    graph.output(
        graph.add("DequantMatMul", [x, graph.weight(blocks.ravel(), "q")], y, scheme="GgufQ4K")
    )
    rows = get_weight_table(graph.check(get_default_target(), tmp_path, tolerance=INT8_TOLERANCE))
    assert {name: row["encoding"] for name, row in rows.items()} == {
        "half": "f16",
        "long": "i64",
        "q": "gguf_q4_k",
    }


def test_tensors_must_match_their_params(tmp_path):
    graph, output = build_matmul_graph(normal(4, 6)), ("-o", tmp_path / "g.rlx")
    graph.weights["w"] = normal(6, 4)
    assert "'w' is f32 [4, 6], but" in expect_rlxc_error("bake", *graph.write(tmp_path), *output)
    graph.weights = {"other": normal(4, 6)}
    assert "has the name of a param" in expect_rlxc_error("bake", *graph.write(tmp_path), *output)

    graph.weights = {}
    artifact, files = graph.bake(get_default_target(), tmp_path), tmp_path / "in.safetensors"
    for tensors, cause in [
        (graph.inputs, "no value was given for 'w'"),
        ({"w": normal(6, 4)}, "'w' must be f32 [4, 6], not f32 [6, 4]"),
        ({"w": np.zeros((4, 6), np.int32)}, "not i32 [4, 6]"),
        ({"v": normal(1)}, "no input or unbound param 'v'"),
    ]:
        save_file(tensors, files)
        assert cause in expect_rlxc_error(
            "run", artifact, "--inputs", files, "--outputs", tmp_path / "out"
        )
        assert not (tmp_path / "out").exists()
    assert "it is the input" in expect_rlxc_error(
        "run", artifact, "--inputs", files, "--outputs", files
    )
    assert "it is a general graph" in expect_rlxc_error("run", artifact, "-p", "Once")


def test_reason_for_not_packing_is_reported(tmp_path):
    graph, x = Graph(), normal(2, 256)
    weights = {
        name: np.where(np.eye(256, 4), np.float32(value), normal(256, 4))
        for name, value in [("nan", np.nan), ("infinite", np.inf), ("huge", 1e7)]
    }
    weights |= {
        "tiny": normal(256, 4) * np.float32(1e-9),
        "tenth": ternary(256, 4) * np.float32(0.1),
    }
    for name, weight in weights.items():
        graph.output(graph.matmul(graph.input(x), graph.weight(weight, name)))
    notes = {
        name: row["note"]
        for name, row in get_weight_table(graph.check(get_default_target(), tmp_path)).items()
    }
    assert (notes["tiny"], notes["tenth"]) == (
        "not ternary",
        "ternary, but f16 cannot hold its scale",
    )

    artifact = tmp_path / "size.rlx"
    log = invoke_rlxc(
        "bake",
        *graph.write(tmp_path),
        "-o",
        artifact,
        "--opt",
        "size",
        "--target",
        get_default_target(),
    )
    assert (
        "Q8_0 cannot hold its NaN, infinite or huge values): nan, infinite, huge"
        in log.stderr.decode()
    )
    assert "too small" in get_weight_table(artifact)["tiny"]["note"]
    assert get_nonzero_stats(artifact)["quant_packed"] == 1


def test_adding_zeros_keeps_the_broadcast_shape(tmp_path):
    graph = Graph()
    graph.output(
        graph.binary("Add", graph.input(normal(1)), graph.constant(np.zeros(8, np.float32)))
    )
    assert not get_weight_table(graph.check(get_default_target(), tmp_path))


@pytest.mark.parametrize("kind", ["Gelu", "GeluApprox"])
def test_folded_gelu_matches_the_kernel(tmp_path, kind):
    graph, x = Graph(), np.linspace(-6, 6, 64, dtype=np.float32)
    graph.output(graph.add({"Activation": kind}, [graph.weight(x, "w")], x), "folded")
    graph.output(graph.add({"Activation": kind}, [graph.input(x)], x), "executed")
    artifact = graph.bake(get_default_target(), tmp_path)
    actual = graph.run(get_default_target(), artifact)
    assert list(get_weight_table(artifact)) == ["w.folded"]
    np.testing.assert_allclose(actual["folded"], actual["executed"], 0, 1e-6)


def test_hoisting_does_not_materialize_broadcasts(backend, tmp_path):
    graph = Graph()
    scale = graph.expand(graph.activation("Tanh", graph.param(normal(256))), (4096, 256))
    ternary_weight = graph.transpose(graph.weight(ternary(4096, 256), "w"))
    ids = graph.input(np.array([5, 4095]))
    graph.output(graph.gather(scale, ids)).output(graph.gather(ternary_weight, ids, 1))
    graph.output(graph.matmul(graph.input(normal(1, 256)), ternary_weight))
    report = inspect(graph.check(backend, tmp_path))
    assert report["stats"]["hoisted"] == 1
    assert report["targets"][0]["context_bytes"] < 50_000
    assert report["weight_bytes"] == 4096 * 66


def test_prepare_runs_once_and_only_main_is_repeated(backend, tmp_path):
    graph = Graph()
    scale = graph.activation("Tanh", graph.param(normal(8)))
    artifact = graph.output(graph.binary("Mul", graph.input(normal(2, 8)), scale)).bake(
        backend, tmp_path
    )
    actual = graph.run(backend, artifact, "--forwards", 3, "--trace", tmp_path / "trace.json")
    assert_same(actual, graph.expected, 1e-6)
    events = json.loads((tmp_path / "trace.json").read_text())
    assert [event["args"]["program"] for event in events] == ["prepare", "main", "main", "main"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "skipped ternary unfolded hoisted"),
        ("--opt merge", "unfolded"),
        ("--opt fold", "unfolded hoisted"),
        ("--opt size", "skipped ternary quant unfolded hoisted"),
        ("--no-ternary --opt exact", "skipped unfolded hoisted"),
        ("--skip --quant --opt merge --hoist --no-unfold", "skipped quant hoisted"),
        ("--opt size --no-skip --no-quant --no-hoist --no-fold", "ternary unfolded"),
    ],
)
def test_flags_override_the_profile(tmp_path, options, expected):
    graph = Graph()
    x = graph.binary(
        "Mul", graph.input(normal(2, 256)), graph.activation("Abs", graph.param(normal(256)))
    )
    for weight in (normal(256, 4), ternary(256, 4), np.zeros((256, 4), np.float32)):
        graph.output(graph.matmul(x, graph.weight(weight)))
    artifact = graph.check(
        get_default_target(), tmp_path, *options.split(), tolerance=INT8_TOLERANCE
    )
    assert (
        re.findall("skipped|ternary|quant|unfolded|hoisted", " ".join(get_nonzero_stats(artifact)))
        == expected.split()
    )
    assert bool(get_weight_table(artifact)) == ("unfolded" in expected)


def build_random_graph(seed, size):
    """Its values are [3, 256] or [256]."""
    random, graph = np.random.default_rng(seed), Graph()
    zeros = np.zeros(256, np.float32)
    values = [
        graph.input(normal(3, 256)),
        graph.param(normal(256)),
        graph.param(normal(3, 256, seed=1)),
    ]
    values += [graph.weight(normal(256, seed=2)), graph.constant(zeros), graph.constant(zeros + 1)]
    matrices = [ternary(256, 256) / 16, normal(256, 256) / 16, np.zeros((256, 256), np.float32)]
    matrices = [graph.weight(matrix) for matrix in matrices]
    for _ in range(size):
        a, b = (values[index] for index in random.integers(len(values), size=2))
        match random.integers(7):
            case 0:
                value = graph.activation(random.choice(["Sin", "Neg", "Abs"]), a)
            case 1 | 2:
                matrix = matrices[random.integers(3)]
                value = graph.matmul(a, graph.transpose(matrix) if random.integers(2) else matrix)
            case 3:
                mean = a.value.mean(-1, keepdims=True)
                value = graph.binary(
                    "Sub", b, graph.add("Reduce", [a], mean, op="Mean", axes=[-1], keep_dim=True)
                )
            case 4:
                value = graph.activation("Tanh", graph.binary("Mul", graph.expand(a, (3, 256)), b))
            case _:
                value = graph.binary(random.choice(["Add", "Sub", "Max"]), a, b)
        values.append(value)
    read = {operand for node in graph.nodes for operand in node["inputs"]}
    for value in values:
        if value.id not in read:
            graph.output(value)
    noise = graph.add("RngNormal", [], zeros, mean=0, scale=1, key=seed)
    return graph.output(graph.binary("Add", noise, graph.activation("Sin", values[1])), "noisy")


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_agree_under_every_lossless_profile(tmp_path, seed):
    graph, target = build_random_graph(seed, 40), get_default_target()
    merged = graph.run(target, graph.bake(target, tmp_path, "--opt", "merge"))
    unhoisted = graph.run(target, graph.bake(target, tmp_path, "--no-hoist"))
    artifact = graph.bake(target, tmp_path)
    exact, later = graph.run(target, artifact), graph.run(target, artifact, "--forwards", 2)

    assert get_nonzero_stats(artifact)["hoisted"]
    assert_same(exact, unhoisted, 0)
    for name, value in (graph.expected | {"noisy": merged["noisy"]}).items():
        np.testing.assert_allclose([exact[name], merged[name]], [value, value], 0, 1e-4)
    assert (later.pop("noisy") != exact.pop("noisy")).all()
    assert_same(later, exact, 0)


def test_long_chain_does_not_overflow_the_stack(tmp_path):
    graph = Graph()
    for x in (graph.input(normal(4)), graph.weight(normal(4)), graph.param(normal(4))):
        for _ in range(10_000):
            x = graph.activation("Neg", x)
        graph.output(x)
    graph.check(get_default_target(), tmp_path)


def test_unsupported_ops_are_listed_together(tmp_path):
    graph = Graph()
    x = graph.input(normal(2))
    for op in ["Fft", {"Activation": "Swish9"}, "Fft", {"DequantMatMul": {"scheme": "GgufIQ1S"}}]:
        x = graph.add(op, [x], x.value)
    message = expect_rlxc_error("bake", *graph.output(x).write(tmp_path), "-o", tmp_path / "g.rlx")
    assert (
        "Activation Swish9 (node 2), DequantMatMul of GgufIQ1S (node 4), Fft (nodes 1, 3)"
        in message
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": 7}, "its id is 7"),
        ({"inputs": [0, 2]}, "its operand 2 does not come before it"),
        ({"inputs": [0]}, "too few operands"),
        ({"inputs": [1, 1]}, "cannot multiply [4, 6] by [4, 6]"),
        ({"op": {"Softmax": {}}, "inputs": [0]}, "'axis' is missing"),
        (
            {"shape": {"dims": [{"Static": 18}], "dtype": "F32"}},
            "computes [3, 6] but declares [18]",
        ),
        ({"shape": {"dims": [{"Static": 2**40}], "dtype": "F32"}}, "the limits are"),
    ],
)
def test_error_names_the_invalid_node(tmp_path, change, cause):
    graph = build_matmul_graph(normal(4, 6))
    graph.nodes[2] |= change
    message = expect_rlxc_error("bake", *graph.write(tmp_path), "-o", tmp_path / "g.rlx")
    assert "graph.json: node 2" in message
    assert cause in message


def test_a_file_of_rlx_bake_is_recognised(tmp_path):
    (tmp_path / "old.rlx").write_bytes(b"RLXBAKE1" + bytes(40))
    assert "rlx-bake" in expect_rlxc_error("bake", tmp_path / "old.rlx", "-o", tmp_path / "g.rlx")


def check_language_model(target, source, *options, tolerance=None):
    reference = Reference(source)
    artifact = target.bake(source, source.with_suffix(".rlx"), *options)
    for length in (2, 20):
        prompt = random_tokens(length, reference.setting("vocab_size"))
        tokens, logits = target.logits(artifact, prompt, 3)
        assert_close(
            logits, reference.logits(prompt + tokens[:-1]), tolerance or reference.tolerance()
        )
    return artifact


def test_a_ternary_f16_gguf_is_packed(backend, tmp_path):
    model = blocks(uniform("F16"), ffn=BLOCKS.ffn - 8)
    for name, tensor in model.tensors.items():
        if name.startswith("blk.") and len(tensor.shape) == 2:
            values = ternary(*tensor.shape, seed=len(name)) * 0.06
            tensor.chunks = [values.astype(np.float16).view(np.uint8).ravel()]
    source = write_gguf(tmp_path / "m.gguf", model)
    artifact = check_language_model(backend, source)
    assert (
        get_nonzero_stats(artifact)["ternary_packed"],
        "quant_packed" in get_nonzero_stats(artifact),
    ) == (7, False)

    artifact = check_language_model(backend, source, "--opt", "size", tolerance=0.1)
    assert (
        get_nonzero_stats(artifact)["ternary_packed"],
        get_nonzero_stats(artifact)["quant_packed"],
    ) == (7, 2)
    assert "precision" not in run_rlxc("inspect", artifact, "--source", "graph")


def test_size_pads_the_rows_of_a_language_model(backend, tmp_path):
    source = write_gguf(tmp_path / "m.gguf", small("F16", width=56, ffn=60, layers=1, tied=True))
    rows = get_weight_table(check_language_model(backend, source, "--opt", "size", tolerance=0.1))
    assert {row["encoding"] for row in rows.values() if len(row["shape"]) == 2} == {"gguf_q8_0"}


def test_zero_matmuls_are_eliminated_from_a_language_model(backend, tmp_path):
    model = small()
    for name in ("blk.0.ffn_gate", "blk.0.attn_v", "blk.1.attn_q", "blk.1.attn_output"):
        floats(model, f"{name}.weight")[:] = 0
    artifact = check_language_model(backend, write_gguf(tmp_path / "m.gguf", model))
    assert "blk.0.ffn_up.weight" not in get_weight_table(artifact)


def test_rope_tables_are_hoisted(backend, get_case_source, tmp_path):
    results = []
    for flag, count in [("--hoist", 2), ("--no-hoist", 0)]:
        artifact = backend.bake(get_case_source("qwen2-yarn"), tmp_path / "m.rlx", flag)
        assert inspect(artifact)["stats"]["hoisted"] == count
        results.append(backend.logits(artifact, random_tokens(9, 100), 3, "--temp", 0))
    np.testing.assert_equal(*results)
