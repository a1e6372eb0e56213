"""GGUFs in the layout of Ollama's converter give the logits of llama.cpp's layout."""

import numpy as np
import pytest

from cases import CASES, GEMMA, hybrid, small
from generate import random_tokens
from gguf_writer import Model, write_gguf
from hf_directories import build_hf_config, get_qwen35_hf_values
from random_weights import f32_tensor
from reference import Reference, assert_close
from rlxc import get_default_target, run_rlxc

TOKENS = random_tokens(40, 100)
ENCODER_TENSORS = {
    name: f32_tensor(np.ones((8, 8)))
    for name in ("v.blk.0.attn_q.weight", "a.blk.0.attn_q.weight", "mm.input_projection.weight")
}


@pytest.fixture
def check_layout(tmp_path):
    """`changes` are keys without the architecture prefix, and None removes a key."""

    def check(model, changes, tensors, vocabulary=None):
        architecture = model.metadata["general.architecture"]
        metadata = model.metadata | {f"{architecture}.{key}": changes[key] for key in changes}
        metadata |= {f"tokenizer.ggml.{key}": value for key, value in (vocabulary or {}).items()}
        metadata = {key: value for key, value in metadata.items() if value is not None}
        source = write_gguf(tmp_path / "ollama.gguf", Model(metadata, tensors))
        target = get_default_target()
        artifact = target.bake(source, tmp_path / "m.rlx")
        prompt = ",".join(map(str, TOKENS))
        target.run(artifact, "--tokens", prompt, "-n", 0, "--logits", tmp_path / "logits.npy")
        expected = Reference(write_gguf(tmp_path / "llama.gguf", model)).logits(TOKENS)
        assert_close(np.load(tmp_path / "logits.npy"), expected, 0.005)
        return artifact

    return check


@pytest.mark.parametrize("is_reordered", [True, False])
def test_qwen35(check_layout, is_reordered):
    model = hybrid()
    tensors = dict(model.tensors)
    if not is_reordered:
        config = build_hf_config(model)
        for name, tensor in model.tensors.items():
            if "blk.0." in name and "norm" not in name:
                values = np.concatenate(tensor.chunks).view(np.float32).reshape(tensor.shape)
                values = get_qwen35_hf_values(config, name, values).reshape(tensor.shape)
                tensors[name] = f32_tensor(-np.exp(values) if name.endswith("ssm_a") else values)
    tensors["blk.0.ssm_dt"] = tensors.pop("blk.0.ssm_dt.bias")
    tensors |= ENCODER_TENSORS | {"mtp.fc.weight": f32_tensor(np.ones((8, 8)))}
    changes = {
        "attention.head_count_kv": [0, 2],
        "mrope_sections": [2, 1, 1],
        "rope.mrope_section": [2, 1, 1],
        "rope.dimension_sections": [2, 1, 1],
        "rope.mrope_interleaved": True,
        "ssm.v_head_reordered": is_reordered,
        "vision.block_count": 1,
        "image_token_id": 100,
    }
    check_layout(model, changes, tensors)


def test_gemma3(check_layout):
    """The file omits the epsilon and the rope scaling, and has a token with no embedding."""
    settings = {
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base_swa": 500.0,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }
    model = small(architecture="gemma3", context=131072, settings=settings, **GEMMA)
    changes = dict.fromkeys([*settings, "rope.freq_base"]) | {
        "rope.global.freq_base": 1e6,
        "rope.local.freq_base": 500.0,
        "vision.block_count": 1,
        "mm.tokens_per_image": 256,
    }
    vocabulary = {
        "model": "llama",
        "tokens": [f"t{index}" for index in range(102)],
        "scores": [0.0] * 102,
        "token_type": [1] * 102,
    }
    check_layout(model, changes, model.tensors | ENCODER_TENSORS, vocabulary)


def test_gemma4(check_layout):
    model = CASES["gemma4-experts"]()
    tensors = {
        name.replace("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"): tensor
        for name, tensor in model.tensors.items()
    }
    tokens = ["a", "b", "c", "ab", "bc"]
    vocabulary = {"model": "llama", "pre": "gemma4", "tokens": tokens, "merges": ["b c", "a b"]}
    artifact = check_layout(model, {"audio.block_count": 1}, tensors | ENCODER_TENSORS, vocabulary)
    # SentencePiece would ignore the order of the merges, and give "ab", "c".
    assert run_rlxc("tokenize", artifact, "--no-bos", text="abc").strip() == "[0, 4]"


def test_qwen3moe_without_renormalized_routing_weights(check_layout):
    settings = {"expert_weights_norm": False}
    model = small(architecture="qwen3moe", layers=1, experts=4, experts_used=2, settings=settings)
    check_layout(model, {"expert_weights_norm": None, "norm_top_k_prob": False}, model.tensors)
