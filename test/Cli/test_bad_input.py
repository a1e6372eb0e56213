"""Bad input gets exit status 1, one message that names the file and the cause, and no output."""

import json
import struct

import numpy as np
import pytest

from cases import YARN, small, write_shards
from gguf_writer import write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from random_weights import f32_tensor
from rlxc import bake, expect_rlxc_error, get_default_target, inspect, invoke_rlxc, list_targets

QUERIES = "blk.0.attn_q.weight"


@pytest.fixture
def expect_bake_error(tmp_path):
    def expect_error(source, *causes):
        output = tmp_path / "out"
        output.mkdir(exist_ok=True)
        message = expect_rlxc_error("bake", source, "-o", output / "model.rlx")
        for part in (str(source), *causes):
            assert part in message
        assert not list(output.iterdir())

    return expect_error


@pytest.fixture
def expect_model_error(expect_bake_error, tmp_path):
    return lambda model, *causes: expect_bake_error(write_gguf(tmp_path / "m.gguf", model), *causes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"some notes\n" * 20, "not a GGUF"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b'// notes\n{"nodes": []}', "not valid JSON"),
        (b"tjgg" + bytes(100), "old GGML"),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 1, 1, 1), "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unrecognized_file(expect_bake_error, tmp_path, content, cause):
    path = tmp_path / "m.gguf"
    path.write_bytes(content)
    expect_bake_error(path, cause)


def test_invalid_json_message_is_bounded(tmp_path):
    (path := tmp_path / "graph.json").write_text('{"nodes": "' + "a" * 10**6)
    assert len(expect_rlxc_error("bake", path, "-o", tmp_path / "m.rlx")) < 1000


def test_no_such_file(expect_bake_error, tmp_path):
    expect_bake_error(tmp_path / "absent.gguf", "No such file")


def test_truncated(expect_bake_error, get_case_source, tmp_path):
    original = get_case_source("llama").read_bytes()
    path = tmp_path / "m.gguf"
    for size in (5, 30, 700):
        path.write_bytes(original[:size])
        expect_bake_error(path, "truncated", f"has {size}")
    for size in (len(original) // 2, len(original) - 1):
        path.write_bytes(original[:size])
        expect_bake_error(path, "truncated", f"have {len(original)} bytes", f"has {size}")


def test_failed_bake_keeps_the_old_output(tmp_path):
    output = tmp_path / "model.rlx"
    output.write_text("earlier")
    expect_rlxc_error(
        "bake", write_gguf(tmp_path / "m.gguf", small(architecture="mamba")), "-o", output
    )
    assert output.read_text() == "earlier"


def test_corrupt_header_never_crashes(get_case_source, tmp_path):
    original = np.fromfile(get_case_source("llama"), np.uint8)
    random = np.random.default_rng(0)
    path = tmp_path / "m.gguf"
    for _ in range(150):
        corrupt = original.copy()
        corrupt[random.integers(4, 1800, 2)] = random.integers(256, size=2)
        corrupt.tofile(path)
        # A file that is still a model gets as far as the output, which cannot be written.
        result = invoke_rlxc("bake", path, "-o", tmp_path / "absent" / "model.rlx")
        assert result.returncode == 1, result.stderr


def test_text_conversion(expect_bake_error, get_case_source, tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(get_case_source("llama").read_bytes().decode(errors="replace").encode())
    expect_bake_error(path, "download")


def test_unsupported_architecture(expect_model_error):
    expect_model_error(small(architecture="mamba"), "'mamba' is not supported", "qwen2, qwen3")


def test_unsupported_encodings_are_listed_at_once(expect_model_error):
    model = small()
    for tensor, kind in zip(model.tensors.values(), (19, 16, 31, 36, 200), strict=False):
        tensor.type = kind
    expect_model_error(model, "IQ1_S", "IQ2_XXS", "plain Q4_0", "BitNet", "type 200", "Q4_K")


@pytest.mark.parametrize(("change", "available_bytes"), [(-64, 16320), (64, 16448)])
def test_tensor_size_mismatch(expect_model_error, change, available_bytes):
    model = small()
    model.tensors[QUERIES].chunks = [np.zeros(64 * 64 * 4 + change, np.uint8)]
    expect_model_error(model, QUERIES, "takes 16384 bytes", f"gives it {available_bytes}")


def test_row_length_not_a_block_multiple(expect_model_error):
    model = small()
    model.tensors[QUERIES].type = 12
    expect_model_error(model, QUERIES, "multiple of 256")


def test_missing_tensor(expect_model_error):
    model = small(architecture="qwen3")
    del model.tensors["blk.1.attn_k_norm.weight"]
    expect_model_error(model, "no tensor 'blk.1.attn_k_norm.weight'")


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("blk.0.attn_q_norm.weight", np.ones(16), "no use for"),
        ("rope_factors_long.weight", np.ones(7), "should be [8]"),
        ("rope_freqs.weight", np.ones(7), "should be [8]"),
        ("rope_freqs.weight", np.zeros(8), "not above 0"),
        ("blk.0.attn_q.bias", np.ones(3), "should be [64]"),
        ("output.weight", np.ones(64), "should be [101, 64]"),
    ],
)
def test_invalid_tensor(expect_model_error, name, values, cause):
    model = small()
    model.tensors[name] = f32_tensor(values)
    expect_model_error(model, name, cause)


@pytest.mark.parametrize(
    ("settings", "causes"),
    [
        ({"feed_forward_length": 97}, ["ffn_gate", "[96, 64]", "feed_forward_length", "[97, 64]"]),
        ({"vocab_size": 100}, ["token_embd", "vocab_size"]),
        ({"block_count": 1}, ["no use for", "blk.1."]),
        ({"block_count": 3}, ["no tensor 'blk.2."]),
        ({"block_count": "two"}, ["block_count", "integer"]),
        ({"embedding_length": np.int32(-64)}, ["embedding_length", "-64"]),
        ({"context_length": np.uint64(2**63)}, ["context_length", "63 bits"]),
        ({"attention.head_count_kv": 3}, ["not a multiple of", "head_count_kv"]),
        ({"attention.head_count_kv": [2, 0]}, ["head_count_kv' is 0"]),
        ({"attention.head_count_kv": [2, 1]}, ["blk.1.attn_k", "head_count_kv"]),
        ({"attention.head_count": [4, 4, 4]}, ["3 elements for 2 layers"]),
        ({"attention.value_length": 8}, ["value_length"]),
        ({"attention.layer_norm_rms_epsilon": float("nan")}, ["epsilon", "finite"]),
        ({"attention.sliding_window": 32}, ["sliding window"]),
        ({"attention.causal": False}, ["bidirectional attention"]),
        ({"attention.max_alibi_bias": 8.0}, ["ALiBi"]),
        ({"attention.clamp_kqv": 8.0}, ["clamp_kqv"]),
        ({"use_parallel_residual": True}, ["use_parallel_residual"]),
        ({"block_count": 4097}, ["from 1 to 4096"]),
        ({"expert_count": 8}, ["ffn_gate_inp"]),
        ({"rope.dimension_count": 18}, ["rope covers 18"]),
        ({"rope.scaling.type": "dynamic"}, ["'dynamic'", "not supported"]),
        ({"rope.scaling.type": "yarn"}, ["rope.scaling.factor' is missing"]),
        (YARN | {"rope.scaling.yarn_log_multiplier": 0.1}, ["yarn_log_multiplier"]),
    ],
)
def test_invalid_or_unsupported_metadata(expect_model_error, settings, causes):
    expect_model_error(small(settings=settings), *causes)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.type", "adapter", "not a model"),
        ("general.quantization_version", 3, "only 2 is supported"),
    ],
)
def test_unsupported_gguf_type(expect_model_error, key, value, cause):
    model = small()
    model.metadata[key] = value
    expect_model_error(model, key, cause)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("general.alignment", 32, "not a multiple of the alignment, 33"), ("a.flag", True, "is 2")],
)
def test_gguf_specification_violation(expect_bake_error, tmp_path, key, value, cause):
    model = small()
    model.metadata[key] = value
    path = write_gguf(tmp_path / "m.gguf", model)
    data = bytearray(path.read_bytes())
    data[data.index(key.encode()) + len(key) + 4] += 1
    path.write_bytes(data)
    expect_bake_error(path, cause)


def test_missing_shard(expect_bake_error, tmp_path):
    first, second, _ = write_shards(tmp_path, small(), 3)
    second.unlink()
    expect_bake_error(first, second.name, "missing")


def add_bpe_vocabulary(model, tokens):
    vocabulary = {"model": "gpt2", "tokens": tokens, "merges": ["a b"]}
    model.metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return model


def test_bpe_without_a_pre_tokenizer(expect_model_error):
    expect_model_error(
        add_bpe_vocabulary(small(), ["a", "b", "ab"]), "tokenizer.ggml.pre", "--pre-tokenizer"
    )


def test_pre_tokenizer_override_is_recorded(tmp_path):
    source = write_gguf(tmp_path / "m.gguf", add_bpe_vocabulary(small(), ["a", "b", "ab"]))
    artifact = bake(
        source, tmp_path / "m.rlx", "--target", get_default_target(), "--pre-tokenizer", "qwen2"
    )
    assert inspect(artifact)["tokenizer"]["kind"] == "bpe, qwen2 (overridden)"


def test_more_tokens_than_embeddings(expect_model_error):
    model = add_bpe_vocabulary(small(), [f"t{index}" for index in range(102)])
    model.metadata["tokenizer.ggml.pre"] = "gpt-2"
    expect_model_error(model, "102 tokens", "101 rows")


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({"model_type": "bert"}, ["'bert' is not supported"]),
        ({"intermediate_size": 97}, ["mlp.gate_proj.weight", "'intermediate_size'"]),
        ({"hidden_act": "gelu"}, ["hidden_act"]),
        ({"use_sliding_window": True}, ["sliding window"]),
        ({"quantization_config": {}}, ["quantization_config"]),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, ["'dynamic'"]),
        ({"rope_scaling": {"type": "linear"}}, ["rope_scaling.factor' is missing"]),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 1}}, ["rope_scaling.mscale"]),
        ({"rope_parameters": {"rope_theta": 5}}, ["'rope_theta' two values"]),
        ({"tie_word_embeddings": False}, ["no tensor 'lm_head.weight'"]),
    ],
)
def test_invalid_directory_config(expect_bake_error, tmp_path, changes, causes):
    model = small(tied=True)
    expect_bake_error(
        write_hf_directory(
            tmp_path / "m", build_hf_config(model) | changes, build_hf_tensors(model)
        ),
        *causes,
    )


SHARD = "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", None, "without a config.json"),
        ("config.json", lambda data: data[:-1], "not valid JSON"),
        ("config.json", lambda _: b"[" * 100000, "nests"),
        (SHARD, None, "missing"),
        (SHARD, lambda data: data[:-4], "truncated"),
        (SHARD, lambda data: data[:100], "truncated"),
        (SHARD, lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (SHARD, lambda data: data.replace(b'"F32"', b'"I32"'), "not supported: I32"),
        (SHARD, lambda data: data.replace(b'"F32"', b'"F16"'), "the file gives it"),
        (SHARD, lambda data: data.replace(b"[0, ", b"[4, "), "gap"),
        (INDEX, lambda _: json.dumps({"weight_map": {"a": "../b"}}).encode(), "outside"),
        (INDEX, None, "safetensors form"),
    ],
)
def test_invalid_directory_file(expect_bake_error, tmp_path, name, change, cause):
    model = small()
    directory = write_hf_directory(
        tmp_path / "m", build_hf_config(model), build_hf_tensors(model), shards=2
    )
    if change:
        (directory / name).write_bytes(change((directory / name).read_bytes()))
    else:
        (directory / name).unlink()
    expect_bake_error(directory, cause)


def test_cuda_without_a_gpu(get_case_artifact, tmp_path):
    cuda = next(target for target in list_targets() if target.backend == "cuda")
    artifact = get_case_artifact("llama", cuda)
    options = ["--tokens", 1, "-n", 1, "--device", "cuda", "--logits", tmp_path / "logits.npy"]
    message = expect_rlxc_error("run", artifact, *options, environment={"CUDA_VISIBLE_DEVICES": ""})
    assert str(artifact) in message
    assert "NVIDIA" in message
    assert not list(tmp_path.iterdir())
