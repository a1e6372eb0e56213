"""Behaviour that is specific to one architecture: checkpoint variants, limits and kernel counts."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from cases import CASES, SHARING, small
from generate import random_tokens
from gguf_writer import write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from oracles import compute_transformers_logits
from random_weights import f32_tensor
from reference import Reference, assert_close, kl_divergence
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc, run_rlxc

TOKENS = random_tokens(70, 100)


def compute_logits(source, tmp_path, *options):
    artifact = get_default_target().bake(source, tmp_path / "m.rlx")
    return get_default_target().logits(artifact, TOKENS, 0, *options)[1]


@pytest.mark.parametrize("length", [1, 7, 70, 600])
def test_shared_kv_layers_compute_only_output_rows(
    target, get_case_source, get_case_artifact, length
):
    """Without --logits only the last token passes through them."""
    reference, prompt = Reference(get_case_source("gemma4-sharing")), random_tokens(length, 100)
    tokens = target.generate(get_case_artifact("gemma4-sharing", target), prompt, 6, "--temp", 0)
    rows = reference.logits(prompt + tokens[:-1])[length - 1 :]
    assert (rows.max(1) - rows[np.arange(6), tokens]).max() <= 0.005 * rows.std()


@pytest.mark.parametrize("case", ["gemma3", "gemma4-keys-as-values", "gpt2", "bitnet"])
def test_cuda_decode_has_five_kernels_per_layer(get_case_source, tmp_path, case):
    options = ["--target", "cuda:sm_90a", "--compile-to", "fuse-ops", "-o", tmp_path / "m.mlir"]
    run_rlxc("bake", get_case_source(case), *options)
    decode = (tmp_path / "m.mlir").read_text().split("func.func @main_tokens1_outputs1")[1]
    kinds = Counter(re.findall(r"rlx\.fusion (\w+)", decode.split("func.func")[0]))
    assert (kinds["matmul"], kinds["attention"]) == (2 * 4 + 1, 2)
    # Only the final norm is a separate kernel.
    assert kinds["norm"] + kinds["kv_store"] + kinds["stage"] <= 1


def test_per_layer_embeddings_share_kernels(tmp_path):
    def list_kernels(layers):
        model = small(**SHARING | {"layers": layers})
        artifact = get_default_target().bake(
            write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx"
        )
        return {row["kernel"] for row in inspect(artifact, "--routes")["receipts"]}

    assert len(list_kernels(10)) == len(list_kernels(6))


def test_multimodal_gemma3_with_default_config_values(get_case_source, tmp_path):
    """Its text_config omits the values that equal the defaults of transformers."""
    model = CASES["gemma3"]()
    text = build_hf_config(model) | {"sliding_window_pattern": 2}
    for key in ("layer_types", "rope_theta", "rope_local_base_freq", "tie_word_embeddings"):
        del text[key]
    tensors = {f"language_model.{name}": data for name, data in build_hf_tensors(model).items()}
    tensors["vision_tower.head.weight"] = ("F32", [1], bytes(4))
    directory = write_hf_directory(
        tmp_path / "m", {"model_type": "gemma3", "text_config": text}, tensors
    )
    assert_close(
        compute_logits(directory, tmp_path),
        Reference(get_case_source("gemma3")).logits(TOKENS),
        0.005,
    )


@pytest.fixture(params=["autobitlinear-online", "autobitlinear-offline", "bitlinear-offline"])
def quantised_bitnet(request, tmp_path):
    """A quantised directory, and the reference logits of its dequantised weights."""
    kind, mode = request.param.split("-")
    settings = {"hidden_activation": "relu2"}
    model = small(architecture="bitnet", width=256, head_size=64, settings=settings)
    tensors = build_hf_tensors(model)
    matrices = [name for name in model.tensors if f"{name[:-6]}scale" in model.tensors]
    for name, hf_name in zip(matrices, [name for name in tensors if "_proj" in name], strict=True):
        weight = np.frombuffer(tensors[hf_name][2], np.float32).reshape(tensors[hf_name][1])
        scale = np.abs(weight).mean()
        values = np.clip(np.round(weight / scale), -1, 1)
        model.tensors |= {name: f32_tensor(values), f"{name[:-6]}scale": f32_tensor([scale])}
        if mode == "offline":
            quarters = np.vsplit((values + 1).astype(np.uint8), 4)
            packed = sum(quarter << 2 * index for index, quarter in enumerate(quarters))
            factor = scale if kind == "autobitlinear" else 1 / scale
            tensors[hf_name] = ("U8", packed.shape, packed.tobytes())
            tensors[f"{hf_name}_scale"] = ("F32", [1], np.float32(factor).tobytes())
    quantisation = {"quant_method": "bitnet", "linear_class": kind, "quantization_mode": mode}
    config = build_hf_config(model) | {"quantization_config": quantisation}
    directory = write_hf_directory(tmp_path / "m", config, tensors)
    return directory, Reference(write_gguf(tmp_path / "m.gguf", model)).logits(TOKENS)


def test_quantised_bitnet_directory(quantised_bitnet, tmp_path):
    assert_close(compute_logits(quantised_bitnet[0], tmp_path), quantised_bitnet[1], 0.08)
    encodings = {row["name"]: row["encoding"] for row in inspect(tmp_path / "m.rlx")["weights"]}
    assert encodings["model.layers.0.self_attn.q_proj.weight"] == "gguf_tq2_0"


def test_quantised_bitnet_directory_agrees_with_transformers(quantised_bitnet):
    assert_close(compute_transformers_logits(quantised_bitnet[0], TOKENS), quantised_bitnet[1], 0.1)


def test_gpt2_rejects_a_context_beyond_its_position_table(
    get_case_source, get_case_artifact, backend
):
    artifact, prompt = get_case_artifact("gpt2", backend), random_tokens(198, 100)
    tokens, logits = backend.logits(artifact, prompt, 3)
    assert_close(logits, Reference(get_case_source("gpt2")).logits(prompt + tokens[:-1]), 0.005)
    options = ["--tokens", 1, "--ctx", 201, "--device", backend.backend]
    result = invoke_rlxc("run", artifact, *options, **backend.emulator(artifact))
    assert result.returncode == 1
    assert b"only 200 positions" in result.stderr


@pytest.mark.parametrize(
    ("case", "changes", "cause"),
    [
        ("gemma3", {"attn_logit_softcapping": 50.0}, "soft-capped attention"),
        ("gemma3", {"use_bidirectional_attention": True}, "bidirectional attention"),
        ("gemma3", {"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ("gemma3", {"layer_types": ["full_attention"]}, "1 elements for 2 layers"),
        ("gemma4-sharing", {"num_kv_shared_layers": 4}, "is 4 for 4 layers"),
        ("gemma4-sharing", {"num_kv_shared_layers": 3}, "no earlier layer has the same"),
        ("gemma4-sharing", {"per_layer_config": {"0": {"skip": True}}}, "a per-layer 'skip'"),
        ("phi3-longrope", {"rope_scaling": {"type": "su", "long_factor": [1]}}, "for 6 pairs"),
        ("phi3-longrope", {"rope_scaling": {"type": "longrope"}}, "short_factor"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "non-standard attention scale"),
        ("gpt2", {"n_embd": 32}, "'n_embd'"),
        ("bitnet", {"quantization_config": {"quant_method": "bitnet"}}, "contradicts"),
    ],
)
def test_unsupported_config_is_rejected(tmp_path, case, changes, cause):
    model = CASES[case]()
    directory = write_hf_directory(
        tmp_path / "m", build_hf_config(model) | changes, build_hf_tensors(model)
    )
    assert cause in expect_rlxc_error("bake", directory, "-o", tmp_path / "m.rlx")


@pytest.fixture(scope="module")
def distilgpt2(tmp_path_factory):
    try:
        directory = snapshot_download(
            "distilbert/distilgpt2",
            allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"],
        )
    except OSError as error:
        pytest.skip(f"cannot download DistilGPT2: {error}")
    return Path(directory), get_default_target().bake(
        directory, tmp_path_factory.mktemp("gpt2") / "m.rlx"
    )


def test_distilgpt2_greedy_text(distilgpt2):
    options = ["--raw", "-p", "The capital of France is", "-n", 12, "--temp", 0]
    text = get_default_target().run(distilgpt2[1], *options)
    assert text.strip() == "the capital of the French Republic. The capital of France is"


def test_distilgpt2_logits_agree_with_transformers(distilgpt2, tmp_path):
    directory, artifact = distilgpt2
    prompt = json.loads(run_rlxc("tokenize", artifact, text=__doc__ * 4))
    options = ["--tokens", ",".join(map(str, prompt)), "-n", 40, "--temp", 0]
    get_default_target().run(artifact, *options, "--logits", tmp_path / "logits.npy")
    logits = np.load(tmp_path / "logits.npy")
    tokens = logits[len(prompt) - 1 :].argmax(1).tolist()
    assert (
        kl_divergence(compute_transformers_logits(directory, prompt + tokens[:-1]), logits) < 1e-5
    )
