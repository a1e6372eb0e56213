"""Real files store one model in many ways. Each must give the same logits."""

import json

import numpy as np
import pytest

from cases import CASES, small, write_shards
from generate import random_tokens
from gguf_writer import write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from reference import Reference, assert_close
from rlxc import get_default_target, inspect, invoke_rlxc

TOKENS = random_tokens(40, 100)


@pytest.fixture
def check_source(get_case_source, tmp_path):
    """Bakes a source, and compares it with the reference for a case."""

    def check(source, case="llama"):
        target = get_default_target()
        artifact = target.bake(source, tmp_path / "model.rlx")
        reference = Reference(get_case_source(case))
        _, logits = target.logits(artifact, TOKENS, 0)
        assert_close(logits, reference.logits(TOKENS), reference.tolerance())
        return artifact

    return check


@pytest.mark.parametrize("index", [0, 2])
def test_any_shard_loads_the_model(check_source, tmp_path, index):
    check_source(write_shards(tmp_path, small(), 3)[index])


@pytest.mark.parametrize(
    ("alignment", "name"), [(16, ""), (16, "x" * 16), (24, ""), (64, "x" * 33)]
)
def test_alignment(check_source, tmp_path, alignment, name):
    model = CASES["odd-floats"]()
    model.metadata |= {"general.alignment": alignment, "general.name": name}
    check_source(write_gguf(tmp_path / "m.gguf", model), "odd-floats")


@pytest.mark.parametrize("integer", [np.int32, np.uint64, np.int16])
def test_any_integer_type_and_key_order(check_source, tmp_path, integer):
    model = small()
    model.metadata = {
        key: integer(value) if isinstance(value, int) else value
        for key, value in reversed(model.metadata.items())
    }
    check_source(write_gguf(tmp_path / "m.gguf", model))


def test_optional_keys(check_source, tmp_path):
    model = small(settings={"rope.scaling.type": "none", "rope.scaling.factor": 4.0})
    for key in ("vocab_size", "rope.freq_base", "attention.key_length", "attention.value_length"):
        del model.metadata[f"llama.{key}"]
    check_source(write_gguf(tmp_path / "m.gguf", model))


def test_legacy_linear_scaling_key(check_source, tmp_path):
    model = small(settings={"rope.scale_linear": 4.0})
    check_source(write_gguf(tmp_path / "m.gguf", model), "linear-scaling")


# test_exporters.py covers what the current transformers writes. These have version 4's keys, or
# tensors that those models lack.
@pytest.mark.parametrize(
    "case",
    [
        "llama-biases",
        "linear-scaling",
        "qwen35moe",
        "gemma4-experts",
        "phi3-window",
        "phi3-longrope",
        "odd-floats",
        "head-40",
    ],
)
def test_directory(check_source, tmp_path, case):
    model = CASES[case]()
    check_source(
        write_hf_directory(tmp_path / "m", build_hf_config(model), build_hf_tensors(model)), case
    )


@pytest.mark.parametrize(
    ("case", "name", "tensor"),
    [
        ("gpt2", "transformer.h.0.attn.bias", ("BOOL", [1, 1, 2, 2], bytes(4))),
        ("llama", "model.layers.0.self_attn.rotary_emb.inv_freq", ("F64", [8], bytes(64))),
    ],
)
def test_legacy_buffers_are_skipped(check_source, tmp_path, case, name, tensor):
    model = CASES[case]()
    check_source(
        write_hf_directory(
            tmp_path / "m", build_hf_config(model), build_hf_tensors(model) | {name: tensor}
        ),
        case,
    )


def test_other_modalities_may_have_any_tensor_type(check_source, tmp_path):
    model = small()
    tensors = {f"language_model.{name}": data for name, data in build_hf_tensors(model).items()}
    tensors |= {"vision.position_ids": ("I64", [1], bytes(8)), "vision.none": ("F32", [0], b"")}
    check_source(
        write_hf_directory(tmp_path / "m", {"text_config": build_hf_config(model)}, tensors)
    )


def test_integers_written_as_floats(check_source, tmp_path):
    model = CASES["qwen2-yarn"]()
    config = json.loads(json.dumps(build_hf_config(model)), parse_int=float)
    check_source(write_hf_directory(tmp_path / "m", config, build_hf_tensors(model)), "qwen2-yarn")


def test_sharded_directory_from_transformers_5(check_source, tmp_path):
    model = CASES["qwen2-yarn"]()
    config = build_hf_config(model)
    config["rope_parameters"] = config.pop("rope_scaling") | {
        "rope_theta": config.pop("rope_theta")
    }
    check_source(
        write_hf_directory(tmp_path / "m", config, build_hf_tensors(model), shards=3), "qwen2-yarn"
    )


def test_tied_embeddings_are_stored_once(check_source, tmp_path):
    model = CASES["llama-tied"]()
    tensors = build_hf_tensors(model)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    artifact = check_source(
        write_hf_directory(tmp_path / "m", build_hf_config(model), tensors), "llama-tied"
    )
    tables = [weight for weight in inspect(artifact)["weights"] if 101 in weight["shape"]]
    assert [weight["name"] for weight in tables] == ["model.embed_tokens.weight"]


@pytest.mark.parametrize("case", ["scrambled-0", "rarer-0", "rarer-1"])
def test_weights_stay_bit_exact(get_case_source, get_case_artifact, case):
    artifact = get_case_artifact(case, get_default_target())
    for name, tensor in Reference(get_case_source(case)).tensors.items():
        dumped = invoke_rlxc("inspect", artifact, "--dump-weight", name).stdout
        assert dumped == tensor.data.tobytes(), name
