"""Files that transformers and llama.cpp's converter write give the logits of transformers."""

import functools
import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from generate import random_tokens
from oracles import (
    compute_transformers_logits,
    convert_with_llama_cpp,
    create_transformers_model,
    resave_with_transformers,
)
from reference import assert_close
from rlxc import get_default_target

TOKENS = random_tokens(40, 100)
# The KV cache is f16.
TOLERANCE = 0.005

SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN35 = SIZES | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [2, 1, 1]},
}
GEMMA = SIZES | {"head_dim": 16, "sliding_window": 24}
ALTERNATING = ["sliding_attention", "full_attention"]
GEMMA4 = GEMMA | {"global_head_dim": 32, "final_logit_softcapping": 30.0}
ORIGINAL_CONTEXT = {"original_max_position_embeddings": 64}

# By `model_type`, or with a suffix for a second model of one type.
CONFIGS = {
    "llama": SIZES
    | {
        "rope_scaling": ORIGINAL_CONTEXT
        | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    },
    "mistral": SIZES | {"sliding_window": 24},
    "ministral": SIZES | {"head_dim": 16, "sliding_window": 24, "layer_types": ALTERNATING},
    "mixtral": SIZES | {"num_local_experts": 4},
    "qwen2": SIZES
    | {"rope_scaling": ORIGINAL_CONTEXT | {"rope_type": "yarn", "factor": 4.0, "truncate": False}},
    # The scaling of DeepSeek-R1-0528-Qwen3-8B.
    "qwen3": SIZES
    | {
        "head_dim": 32,
        "tie_word_embeddings": True,
        "rope_scaling": ORIGINAL_CONTEXT
        | {"rope_type": "yarn", "factor": 4.0, "attn_factor": 0.878},
    },
    "qwen3_moe": SIZES | EXPERTS | {"norm_topk_prob": True},
    "qwen3_5": {
        "text_config": QWEN35,
        "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 64},
    },
    "qwen3_5_moe_text": QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32},
    # The converter does not write `layer_types`, so this has the default pattern.
    "gemma3": {
        "text_config": GEMMA
        | {
            "num_hidden_layers": 6,
            "query_pre_attn_scalar": 16,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        "vision_config": {
            "num_hidden_layers": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_attention_heads": 2,
        },
    },
    "gemma4_text": GEMMA4
    | {
        "num_hidden_layers": 4,
        "layer_types": ALTERNATING * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 128,
    },
    "gemma4_text-moe": GEMMA4
    | {
        "layer_types": ALTERNATING,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    # `TOKENS` exceeds the original context, so the long factors apply.
    "phi3": SIZES
    | {
        "original_max_position_embeddings": 32,
        "rope_scaling": {
            "type": "su",
            "short_factor": [1 + pair / 16 for pair in range(8)],
            "long_factor": [1.5 + pair for pair in range(8)],
        },
    },
    "bitnet": SIZES | {"hidden_act": "silu", "tie_word_embeddings": True},
    "gpt2": {
        "vocab_size": 128,
        "n_embd": 64,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 256,
        "n_ctx": 256,
    },
}

# A GGUF cannot record Mistral's window: it is a `llama` model.
CONVERSIONS = [(name, []) for name in CONFIGS if "istral" not in name]
CONVERSIONS += [(name, ["--fuse-qkv"]) for name in ("qwen2", "qwen3_5")]
CONVERSIONS += [("qwen3_5_moe_text", ["--fuse-gate-up-exps"])]


@pytest.fixture(scope="module")
def get_model(tmp_path_factory):
    """Returns the directory that transformers saves for a config, and its logits."""

    @functools.cache
    def create_model(name):
        config = CONFIGS[name] | {"model_type": name.partition("-")[0]}
        directory = create_transformers_model(tmp_path_factory.mktemp("model"), config)
        return directory, compute_transformers_logits(directory, TOKENS)

    return create_model


def compute_logits(source, tmp_path):
    target = get_default_target()
    return target.logits(target.bake(source, tmp_path / "m.rlx"), TOKENS, 0)[1]


@pytest.mark.parametrize("name", CONFIGS)
def test_directory_loaded_and_saved_by_transformers(get_model, name, tmp_path):
    directory, expected = get_model(name)
    saved = resave_with_transformers(directory, tmp_path / "saved")
    assert_close(compute_logits(saved, tmp_path), expected, TOLERANCE)


def test_multimodal_directory(get_model, tmp_path):
    directory, expected = get_model("qwen3_5")
    assert_close(compute_logits(directory, tmp_path), expected, TOLERANCE)


def rename_bitnet_norms(path):
    """The converter knows only the names of the first BitNet checkpoints."""
    tensors = {
        name.replace("attn_sub_norm", "inner_attn_ln").replace(
            "ffn_sub_norm", "ffn_layernorm"
        ): data
        for name, data in load_file(path).items()
    }
    save_file(tensors, path)


@pytest.mark.parametrize(("name", "options"), CONVERSIONS, ids=str)
def test_gguf_converted_by_llama_cpp(get_model, name, options, tmp_path):
    original, expected = get_model(name)
    directory = shutil.copytree(original, tmp_path / "model")
    # The converter trims Gemma's embeddings to this vocabulary's size.
    tokenizer = {"model": {"vocab": list(range(128))}, "added_tokens": []}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    if name.startswith("qwen3_5"):
        options = [*options, "--no-mtp"]
    if name == "bitnet":
        rename_bitnet_norms(directory / "model.safetensors")
    source = convert_with_llama_cpp(directory, tmp_path / "m.gguf", *options)
    assert_close(compute_logits(source, tmp_path), expected, TOLERANCE)
