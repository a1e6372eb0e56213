"""Every metadata key is used, known to be harmless, or rejected by name."""

import json

import gguf
import numpy as np
import pytest

from cases import CASES, small
from generate import random_tokens
from gguf_writer import write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from reference import Reference, assert_close
from rlxc import expect_rlxc_error, get_default_target, inspect

TOKENS = random_tokens(20, 100)


@pytest.fixture
def write_gguf_with(tmp_path):
    def write(metadata):
        model = small()
        model.metadata |= metadata
        return write_gguf(tmp_path / "m.gguf", model)

    return write


@pytest.fixture
def write_directory_with(tmp_path):
    def write(changes, generation_config=None, case="llama"):
        model = CASES[case]()
        config = build_hf_config(model) | changes
        directory = write_hf_directory(tmp_path / "m", config, build_hf_tensors(model))
        if generation_config is not None:
            (directory / "generation_config.json").write_text(json.dumps(generation_config))
        return directory

    return write


@pytest.fixture
def get_bake_error(tmp_path):
    return lambda source, *options: expect_rlxc_error(
        "bake", source, "-o", tmp_path / "m.rlx", *options
    )


@pytest.fixture
def check_logits(get_case_source, tmp_path):
    """Checks that a source has the logits of the unmodified model, and returns its sampling."""

    def check(source, *options):
        target = get_default_target()
        artifact = target.bake(source, tmp_path / "m.rlx", *options)
        expected = Reference(get_case_source("llama")).logits(TOKENS)
        assert_close(target.logits(artifact, TOKENS, 0)[1], expected, 0.005)
        return inspect(artifact)["model"]["sampling"]

    return check


def list_gguf_keys(group=gguf.Keys):
    for name, value in vars(group).items():
        if isinstance(value, type):
            yield from list_gguf_keys(value)
        elif name.isupper():
            yield value.replace("{arch}", "llama")


# What the Llama importer reads, and what cannot affect its logits.
ACCEPTED_LLAMA_KEYS = """
    attention.causal attention.clamp_kqv attention.layer_norm_epsilon attention.max_alibi_bias
    attention.sliding_window expert_count expert_feed_forward_length
    expert_shared_feed_forward_length full_attention_interval hidden_activation n_deepstack_layers
    pooling_type rope.dimension_count rope.dimension_sections rope.scaling.attn_factor
    rope.scaling.factor rope.scaling.finetuned rope.scaling.original_context_length
    rope.scaling.type use_parallel_residual
"""


def test_every_other_key_of_gguf_py_is_rejected_by_name(write_gguf_with, get_bake_error):
    accepted = {*small().metadata, *(f"llama.{key}" for key in ACCEPTED_LLAMA_KEYS.split())}
    keys = sorted(
        key
        for key in set(list_gguf_keys()) - accepted
        if not key.startswith(("general.", "tokenizer.", "split.", "imatrix."))
    )
    assert len(keys) > 100
    # A message lists at most 32 keys.
    for start in range(0, len(keys), 32):
        batch = keys[start : start + 32]
        message = get_bake_error(write_gguf_with(dict.fromkeys(batch, 3)))
        assert f": {', '.join(batch)};" in message


@pytest.mark.parametrize(
    "metadata",
    [
        {"prism.hadamard.version": 1},
        {"qwen2.block_count": 2},
        {"general.sampling.mirostat": 2},
        {"general.sampling.sequence": "top_k;temperature"},
        {"general.sampling.penalty_last_n": 64, "general.sampling.penalty_repeat": 1.1},
    ],
    ids=lambda metadata: next(iter(metadata)),
)
def test_unsupported_gguf_key_is_rejected(write_gguf_with, get_bake_error, metadata):
    assert next(iter(metadata)) in get_bake_error(write_gguf_with(metadata))


def test_gguf_keys_of_quantisers_and_publishers(write_gguf_with, check_logits):
    sampling = check_logits(
        write_gguf_with(
            {
                "general.quantized_by": "Unsloth",
                "general.base_model.0.repo_url": "owner/model",
                "general.sampling.temp": 0.6,
                "general.sampling.top_k": np.int32(20),
                "general.sampling.penalty_repeat": 1.25,
                "general.sampling.mirostat": np.int32(0),
                "quantize.imatrix.file": "imatrix.gguf",
                "quantize.imatrix.chunks_count": 319,
                "mradermacher.quantize_version": "2",
                "llama.expert_count": 0,
                "llama.expert_used_count": 0,
                "llama.attention.head_dim": 16,
                "llama.tensor_data_layout": "Meta AI original pth",
            }
        )
    )
    assert (sampling["temperature"], sampling["top_k"]) == (0.6, 20)
    assert sampling["repetition_penalty"] == 1.25


def test_ignore_key_accepts_only_matching_keys(
    write_gguf_with, get_bake_error, check_logits, tmp_path
):
    source = write_gguf_with({"acme.build": 7, "acme.owner": "team", "other.key": 1})
    message = get_bake_error(source, "--ignore-key", "acme.*")
    assert ("other.key" in message, "acme" in message) == (True, False)
    check_logits(source, "--ignore-key", "acme.*", "--ignore-key", "other.key")
    assert inspect(tmp_path / "m.rlx")["provenance"]["options"]["ignore_key"] == "acme.*,other.key"


def test_config_keys_of_transformers_4_and_fine_tuning_tools(write_directory_with, check_logits):
    config = {
        "_name_or_path": "owner/model",
        "architectures": ["LlamaForCausalLM"],
        "attention_dropout": 0.1,
        "is_llama_config": True,
        "pretraining_tp": 1,
        "pruned_heads": {},
        "rope_interleaved": False,
        "torch_dtype": "bfloat16",
        "transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}},
        "unsloth_version": "2025.1",
        "unknown_but_null": None,
        # generation_config.json supersedes these.
        "num_beams": 4,
        "temperature": 0.1,
    }
    generation_config = {
        "_from_model_config": True,
        "cache_implementation": "hybrid",
        "do_sample": True,
        "max_new_tokens": 2048,
        "num_beams": 1,
        "repetition_penalty": 1.05,
        "temperature": 0.7,
    }
    sampling = check_logits(write_directory_with(config, generation_config))
    assert (sampling["temperature"], sampling["repetition_penalty"]) == (0.7, 1.05)


def test_config_json_has_the_generation_parameters_if_their_file_is_absent(
    write_directory_with, check_logits
):
    sampling = check_logits(write_directory_with({"temperature": 0.5, "do_sample": False}))
    assert sampling["temperature"] == 0.5


@pytest.mark.parametrize(
    ("case", "changes", "generation_config", "cause"),
    [
        ("llama", {"embedding_multiplier": 12}, None, "embedding_multiplier"),
        ("llama", {"text_config": {"no_rope_layers": [1, 0]}}, None, "no_rope_layers"),
        ("llama", {"rope_interleaved": True}, None, "rope_interleaved"),
        ("llama", {"pruned_heads": {"0": [1]}}, None, "pruned_heads"),
        ("llama", {"no_repeat_ngram_size": 3}, None, "no_repeat_ngram_size"),
        ("llama", {"rope_theta": None}, None, "'rope_theta' is null"),
        ("gemma3", {"rope_theta": None}, None, "'rope_theta' is null"),
        ("gemma3", {"rope_local_base_freq": None}, None, "'rope_local_base_freq' is null"),
        ("gemma3", {"sliding_window": None}, None, "'sliding_window' is null"),
        ("gemma3", {"query_pre_attn_scalar": None}, None, "'query_pre_attn_scalar' is null"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, None, "layer_types"),
        ("qwen35", {"output_gate_type": "sigmoid"}, None, "output_gate_type"),
        ("qwen35moe", {"norm_topk_prob": False}, None, "norm_topk_prob"),
        ("llama", {}, {"typical_p": 0.9}, "generation_config.typical_p"),
        ("llama", {}, {"begin_suppress_tokens": [5]}, "begin_suppress_tokens"),
        ("llama", {}, {"bad_words_ids": [[5, 6]]}, "bad_words_ids"),
        ("llama", {}, {"repetition_penalty": 0}, "repetition_penalty' is 0"),
    ],
)
def test_unsupported_config_key_is_rejected(
    write_directory_with, get_bake_error, case, changes, generation_config, cause
):
    assert cause in get_bake_error(write_directory_with(changes, generation_config, case))


def test_missing_rope_theta_has_the_default_of_its_architecture(tmp_path):
    model = small(architecture="bitnet", tied=True, rope_base=5e5)
    config = build_hf_config(model)
    del config["rope_theta"]
    directory = write_hf_directory(tmp_path / "m", config, build_hf_tensors(model))
    target = get_default_target()
    _, logits = target.logits(target.bake(directory, tmp_path / "m.rlx"), TOKENS, 0)
    assert_close(logits, Reference(write_gguf(tmp_path / "m.gguf", model)).logits(TOKENS), 0.005)


@pytest.mark.parametrize(
    "name", ["adapter_config.json", "adapter_model.safetensors", "hadamard_packing.json"]
)
def test_file_that_transforms_the_weights_is_rejected(write_directory_with, get_bake_error, name):
    directory = write_directory_with({})
    (directory / name).write_text("{}")
    assert name in get_bake_error(directory)


def test_chat_template_cannot_link_outside_the_model_directory(
    write_directory_with, get_bake_error, tmp_path
):
    directory = write_directory_with({})
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer | {"pre_tokenizer": byte_level}))
    (tmp_path / "private.txt").write_text("private")
    (directory / "chat_template.jinja").symlink_to(tmp_path / "private.txt")
    assert "outside the model's directory" in get_bake_error(directory)


ALLOWED_TOKENS = [3, 50, 77]
SUPPRESSED_TOKENS = [token for token in range(101) if token not in ALLOWED_TOKENS]


def check_suppression(target, source, reference, tmp_path):
    artifact = target.bake(source, tmp_path / "m.rlx")
    assert set(target.generate(artifact, TOKENS, 12, "--temp", 100)) <= set(ALLOWED_TOKENS)
    _, logits = target.logits(artifact, TOKENS, 0)
    assert (logits[:, SUPPRESSED_TOKENS] < -1e29).all()
    expected = reference.logits(TOKENS)[:, ALLOWED_TOKENS]
    np.testing.assert_allclose(logits[:, ALLOWED_TOKENS], expected, atol=0.05)


def test_suppress_tokens_in_a_gguf(backend, get_case_source, tmp_path):
    """The mask follows Gemma 4's logit soft-capping. An id that is out of range is skipped."""
    model = CASES["gemma4-keys-as-values"]()
    model.metadata["tokenizer.ggml.suppress_tokens"] = [*map(np.int32, [*SUPPRESSED_TOKENS, 999])]
    reference = Reference(get_case_source("gemma4-keys-as-values"))
    check_suppression(backend, write_gguf(tmp_path / "m.gguf", model), reference, tmp_path)


def test_suppress_tokens_in_a_directory(write_directory_with, get_case_source, tmp_path):
    first, *others = SUPPRESSED_TOKENS
    directory = write_directory_with({}, {"suppress_tokens": others, "bad_words_ids": [[first]]})
    reference = Reference(get_case_source("llama"))
    check_suppression(get_default_target(), directory, reference, tmp_path)
