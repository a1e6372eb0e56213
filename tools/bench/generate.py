#!/usr/bin/env python3
"""Writes a GGUF of any shape and mix of encodings, with random weights and no vocabulary."""

import argparse
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from convert_architecture import ARCHITECTURE_CONVERTERS
from gguf_writer import Model, write_gguf
from random_weights import ENCODINGS, RandomWeights, f32_tensor


@dataclasses.dataclass(frozen=True)
class Shape:
    architecture: str
    width: int
    ffn: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool = False
    context: int = 131072
    rope_base: float = 500000.0
    # Of a gated DeltaNet, which every layer has but each `interval`th.
    delta_heads: int = 0
    delta_key_heads: int = 16
    delta_size: int = 128
    interval: int = 4
    # With experts, `ffn` is the width of each.
    experts: int = 0
    experts_used: int = 0
    # Of Gemma, where every layer but each `interval`th has the window.
    window: int = 0
    # Gemma 4's other layers have heads of twice the size. If their KV head count is set here,
    # their keys are also their values.
    global_kv_heads: int = 0
    shared_layers: int = 0
    layer_width: int = 0

    def is_global(self, layer: int) -> bool:
        return (layer + 1) % self.interval == 0

    def get_kv_shape(self, layer: int) -> tuple[int, int]:
        """A layer's KV head count and head size."""
        if self.architecture == "gemma4" and self.is_global(layer):
            return self.global_kv_heads or self.kv_heads, 2 * self.head_size
        return self.kv_heads, self.head_size


GEMMA4 = partial(Shape, "gemma4", vocabulary=262144, tied=True, rope_base=1e6, interval=6)

SHAPES = {
    "bitnet-2b": Shape("bitnet", 2560, 6912, 30, 20, 5, 128, 128256, True),
    "gpt2-124m": Shape("gpt2", 768, 3072, 12, 12, 12, 64, 50257, True, 1024),
    "phi3-4b": Shape("phi3", 3072, 8192, 32, 32, 32, 96, 32064, rope_base=1e4),
    "gemma3-1b": Shape("gemma3", 1152, 6912, 26, 4, 1, 256, 262144, True, window=512, interval=6),
    "gemma4-e4b": GEMMA4(2560, 10240, 42, 8, 2, 256, window=512, shared_layers=18, layer_width=256),
    "gemma4-26b-a4b": GEMMA4(
        2816, 704, 30, 16, 8, 256, window=1024, global_kv_heads=2, experts=128, experts_used=8
    ),
    "gemma4-31b": GEMMA4(5376, 21504, 60, 32, 16, 256, window=1024, global_kv_heads=4),
    "qwen3-0.6b": Shape("qwen3", 1024, 3072, 28, 16, 8, 128, 151936, True, 40960, 1e6),
    "llama-260k": Shape("llama", 64, 172, 5, 8, 4, 8, 512, True, rope_base=1e4),
    "llama-1b": Shape("llama", 2048, 8192, 16, 32, 8, 64, 128256, True),
    "llama-3b": Shape("llama", 3072, 8192, 28, 24, 8, 128, 128256, True),
    "qwen2-3b": Shape("qwen2", 2048, 11008, 36, 16, 2, 128, 151936, True, 32768, 1e6),
    "qwen3-4b": Shape("qwen3", 2560, 9728, 36, 32, 8, 128, 151936, True, 40960, 1e6),
    "qwen2-7b": Shape("qwen2", 3584, 18944, 28, 28, 4, 128, 152064, False, 32768, 1e6),
    "qwen3-30b-a3b": Shape(
        "qwen3moe",
        2048,
        768,
        48,
        32,
        4,
        128,
        151936,
        False,
        40960,
        1e6,
        experts=128,
        experts_used=8,
    ),
    "mixtral-8x7b": Shape(
        "llama", 4096, 14336, 32, 32, 8, 128, 32000, False, 32768, 1e6, experts=8, experts_used=2
    ),
    "llama-8b": Shape("llama", 4096, 14336, 32, 32, 8, 128, 128256),
    "qwen3-14b": Shape("qwen3", 5120, 17408, 40, 40, 8, 128, 151936, False, 40960, 1e6),
    "qwen35-0.8b": Shape("qwen35", 1024, 3584, 24, 8, 2, 256, 248320, True, 262144, 1e7, 16),
    "qwen35-4b": Shape("qwen35", 2560, 9216, 32, 16, 4, 256, 248320, True, 262144, 1e7, 32),
    "qwen35-9b": Shape("qwen35", 4096, 12288, 32, 16, 4, 256, 248320, False, 262144, 1e7, 32),
}
SHAPES["qwen35-35b-a3b"] = dataclasses.replace(
    Shape("qwen35moe", 2048, 512, 40, 16, 2, 256, 248320, False, 262144, 1e7, 32),
    experts=256,
    experts_used=8,
)

# The encoding for a role ("attn_q", "token_embd", "output"), a layer index and a layer count.
Mix = Callable[[str, int, int], str]


def uniform(encoding: str, **roles: str) -> Mix:
    return lambda role, layer, layers: roles.get(role, encoding)


def make_medium_mix(encoding: str) -> Mix:
    """Q6_K for the head, and for two matrices in the outer eighths and every third layer."""

    def mix(role: str, layer: int, layers: int) -> str:
        edge = layers // 8
        has_more_bits = not edge <= layer < 7 * layers // 8 or (layer - edge) % 3 == 2
        if role == "output" or (has_more_bits and role in ("attn_v", "attn_qkv", "ffn_down")):
            return "Q6_K"
        return encoding

    return mix


MIXES = {name: uniform(name) for name in ENCODINGS} | {
    "Q4_0": uniform("Q4_0", output="Q6_K"),
    "Q4_K_M": make_medium_mix("Q4_K"),
    "Q5_K_M": make_medium_mix("Q5_K"),
    "TQ2_0": uniform("TQ2_0", output="Q6_K", token_embd="Q4_K"),
    "TQ1_0": uniform("TQ1_0", output="Q6_K", token_embd="Q4_K"),
    "Q2_0": uniform("Q2_0", output="Q6_K", token_embd="Q4_K"),
}


def select_fallback_encoding(encoding: str, columns: int) -> str:
    """`encoding`, or llama.cpp's fallback if rows are not whole blocks of it."""
    if ENCODINGS[encoding].is_float or columns % ENCODINGS[encoding].block_size == 0:
        return encoding
    fallback = {"Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "IQ4_XS": "IQ4_NL"}
    return fallback.get(encoding, "Q8_0") if columns % 32 == 0 else "F16"


def get_gemma_metadata(shape: Shape) -> dict[str, object]:
    layers = range(shape.layers)
    metadata: dict[str, object] = {
        "attention.sliding_window": shape.window,
        "attention.sliding_window_pattern": [not shape.is_global(layer) for layer in layers],
        "rope.freq_base_swa": 10000.0,
    }
    if shape.architecture == "gemma3":
        return metadata
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        metadata |= {key: 2 * shape.head_size, f"{key}_swa": shape.head_size}
    return metadata | {
        "attention.head_count_kv": [shape.get_kv_shape(layer)[0] for layer in layers],
        "attention.shared_kv_layers": shape.shared_layers,
        "embedding_length_per_layer_input": shape.layer_width,
        "final_logit_softcapping": 30.0,
        "feed_forward_length": 3 * shape.ffn if shape.experts else shape.ffn,
    }


def create_metadata(shape: Shape) -> Model:
    """The metadata of a model of this shape."""
    metadata: dict[str, object] = {
        "vocab_size": shape.vocabulary,
        "context_length": shape.context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": float(shape.rope_base),
    }
    if shape.delta_heads:
        pair_count = shape.head_size // 8
        sections = [pair_count - 2 * (pair_count // 3), pair_count // 3, pair_count // 3, 0]
        metadata |= {
            "rope.dimension_count": 2 * pair_count,
            "rope.dimension_sections": [np.int32(count) for count in sections],
            "full_attention_interval": shape.interval,
            "ssm.conv_kernel": 4,
            "ssm.state_size": shape.delta_size,
            "ssm.group_count": shape.delta_key_heads,
            "ssm.time_step_rank": shape.delta_heads,
            "ssm.inner_size": shape.delta_heads * shape.delta_size,
        }
    if shape.experts:
        metadata |= {"expert_count": shape.experts, "expert_used_count": shape.experts_used}
    if shape.architecture == "qwen35moe":
        metadata["expert_shared_feed_forward_length"] = shape.ffn
    if shape.experts and shape.architecture != "llama":
        metadata["expert_feed_forward_length"] = shape.ffn
    if shape.window:
        metadata |= get_gemma_metadata(shape)
    return Model(
        {"general.architecture": shape.architecture, "tokenizer.ggml.model": "none"}
        | {f"{shape.architecture}.{key}": value for key, value in metadata.items()}
    )


def random_model(shape: Shape, mix: Mix, seed: int = 0, sharpness: float = 1) -> Model:
    """Matmul outputs have a deviation of about 1, and attention scores one of `sharpness`."""
    model = create_metadata(shape)
    weights = RandomWeights(seed)
    random = weights.random
    width = shape.width
    is_gemma4 = shape.architecture == "gemma4"

    def add_matrix(name: str, encoding: str, rows: int, columns: int, deviation: float) -> None:
        tensor = weights.matrix(
            select_fallback_encoding(encoding, columns), rows, columns, deviation
        )
        model.tensors[f"{name}.weight"] = tensor

    def add_linear(layer: int, role: str, rows: int, columns: int, scale_factor: float = 1) -> None:
        # A tensor that is fused with the queries must have their encoding.
        is_fused = role == "attn_v" and shape.architecture in ("phi3", "gpt2")
        encoding = mix("attn_q" if is_fused else role, layer, shape.layers)
        add_matrix(
            f"blk.{layer}.{role}", encoding, rows, columns, scale_factor / math.sqrt(columns)
        )

    def add_feed_forward(layer: int, role: str, rows: int, columns: int) -> None:
        name = f"blk.{layer}.{role}" + "_exps" * bool(shape.experts)
        encoding = mix(role, layer, shape.layers)
        add_matrix(name, encoding, max(shape.experts, 1) * rows, columns, 1 / math.sqrt(columns))
        if shape.experts:
            model.tensors[f"{name}.weight"].shape = (shape.experts, rows, columns)
        if shape.architecture == "qwen35moe":
            add_matrix(f"blk.{layer}.{role}_shexp", encoding, rows, columns, 1 / math.sqrt(columns))

    def add_norm(name: str, size: int, scale_factor: float = 1) -> None:
        # Both signs, or a tied model would only ever repeat its last token.
        gamma = scale_factor * random.uniform(0.5, 1.4, size) * random.choice([-1, 1], size)
        model.tensors[f"{name}.weight"] = f32_tensor(gamma)

    def add_delta_net(layer: int) -> None:
        heads, size = shape.delta_heads, shape.delta_size
        channels = (2 * shape.delta_key_heads + heads) * size
        add_linear(layer, "attn_qkv", channels, width)
        add_linear(layer, "attn_gate", heads * size, width)
        add_linear(layer, "ssm_alpha", heads, width)
        add_linear(layer, "ssm_beta", heads, width)
        add_linear(layer, "ssm_out", width, heads * size)
        add_norm(f"blk.{layer}.ssm_norm", size)
        for name, values in {
            "ssm_conv1d.weight": random.normal(0, 0.5, (channels, 4)),
            "ssm_dt.bias": random.normal(0, 1, heads),
            # Some heads remember for hundreds of tokens, and some for one.
            "ssm_a": -random.permutation(np.geomspace(0.002, 2, heads)),
        }.items():
            model.tensors[f"blk.{layer}.{name}"] = f32_tensor(values)

    def add_attention(layer: int) -> None:
        is_gated = shape.delta_heads > 0
        kv_heads, size = shape.get_kv_shape(layer)
        query_size = shape.heads * size
        has_values = not (shape.global_kv_heads and shape.is_global(layer))
        for role in ("attn_q", "attn_k", "attn_v")[: 2 + has_values]:
            rows = (1 + is_gated) * query_size if role == "attn_q" else kv_heads * size
            scale_factor = sharpness if role == "attn_q" else 1
            add_linear(layer, role, rows, width, scale_factor)
            if shape.architecture == "qwen2":
                model.tensors[f"blk.{layer}.{role}.bias"] = f32_tensor(random.normal(0, 0.5, rows))
            if shape.architecture.startswith(("qwen3", "gemma")) and role != "attn_v":
                # Gemma 4 does not scale its scores.
                add_norm(
                    f"blk.{layer}.{role}_norm", size, scale_factor * size ** (-0.25 * is_gemma4)
                )
        add_linear(layer, "attn_output", width, query_size)

    def add_gemma_layer(layer: int) -> None:
        add_norm(f"blk.{layer}.post_attention_norm", width, 0.5)
        add_norm(f"blk.{layer}.post_ffw_norm", width, 0.5)
        if is_gemma4:
            scale = f32_tensor(random.uniform(0.7, 1, 1))
            model.tensors[f"blk.{layer}.layer_output_scale.weight"] = scale
        if shape.layer_width:
            add_linear(layer, "inp_gate", shape.layer_width, width)
            add_linear(layer, "proj", width, shape.layer_width)
            add_norm(f"blk.{layer}.post_norm", width, 0.5)

    def add_gemma_experts(layer: int) -> None:
        """A dense network, three times as wide as an expert, runs in parallel with them."""
        add_feed_forward(layer, "ffn_gate_up", 2 * shape.ffn, width)
        add_linear(layer, "ffn_gate", 3 * shape.ffn, width)
        add_linear(layer, "ffn_up", 3 * shape.ffn, width)
        add_linear(layer, "ffn_down", width, 3 * shape.ffn)
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            add_norm(f"blk.{layer}.{name}", width)
        for name, scales in {
            "ffn_gate_inp": random.uniform(0.5, 1.4, width) * math.sqrt(width),
            "ffn_down_exps": random.uniform(0.5, 2, shape.experts),
        }.items():
            model.tensors[f"blk.{layer}.{name}.scale"] = f32_tensor(scales)

    if is_gemma4:
        is_rotated = np.arange(shape.head_size) < shape.head_size // 4
        model.tensors["rope_freqs.weight"] = f32_tensor(np.where(is_rotated, 1, 1e30))
    if shape.layer_width:
        total_width, table = shape.layers * shape.layer_width, mix("token_embd", 0, shape.layers)
        add_matrix(
            "per_layer_token_embd", table, shape.vocabulary, total_width, shape.layer_width**-0.5
        )
        # Quantising leaves this one as it is.
        add_matrix(
            "per_layer_model_proj", "F32" if table == "F32" else "BF16", total_width, width, 1
        )
        add_norm("per_layer_proj_norm", shape.layer_width)
    # Gemma scales its embeddings up.
    embedding_deviation = 1 / math.sqrt(width) if shape.window else 1
    for name in ["token_embd"] if shape.tied else ["token_embd", "output"]:
        encoding = mix("output" if shape.tied else name, 0, shape.layers)
        add_matrix(name, encoding, shape.vocabulary, width, embedding_deviation)
    add_norm("output_norm", width, 2 / math.sqrt(width) / embedding_deviation)
    for layer in range(shape.layers):
        add_norm(f"blk.{layer}.attn_norm", width)
        (add_delta_net if shape.delta_heads and (layer + 1) % shape.interval else add_attention)(
            layer
        )
        add_norm(f"blk.{layer}.{'post_attention' if shape.delta_heads else 'ffn'}_norm", width)
        if shape.experts:
            add_matrix(
                f"blk.{layer}.ffn_gate_inp", "F32", shape.experts, width, 2 / math.sqrt(width)
            )
        if shape.architecture == "qwen35moe":
            gate = f32_tensor(random.normal(0, 1 / math.sqrt(width), width))
            model.tensors[f"blk.{layer}.ffn_gate_inp_shexp.weight"] = gate
        if shape.window:
            add_gemma_layer(layer)
        if is_gemma4 and shape.experts:
            add_gemma_experts(layer)
        else:
            add_feed_forward(layer, "ffn_gate", shape.ffn, width)
            add_feed_forward(layer, "ffn_up", shape.ffn, width)
        add_feed_forward(layer, "ffn_down", width, shape.ffn)
    if shape.architecture in ARCHITECTURE_CONVERTERS:
        ARCHITECTURE_CONVERTERS[shape.architecture](model)
    return model


def random_tokens(count: int, vocabulary: int) -> list[int]:
    return [int(token) for token in np.random.default_rng(count).integers(vocabulary, size=count)]


def parse_model(text: str) -> tuple[Shape, Mix]:
    """Reads SHAPE:MIX[:FIELD=VALUE...], such as llama-1b:Q8_0:layers=2."""
    name, _, rest = text.partition(":")
    mix, *changes = rest.split(":")
    if name not in SHAPES or mix not in MIXES:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not SHAPE:MIX; shapes: {', '.join(SHAPES)}; mixes: {', '.join(MIXES)}"
        )
    fields = dataclasses.asdict(SHAPES[name])
    for change in changes:
        key, _, value = change.partition("=")
        if key not in fields:
            raise argparse.ArgumentTypeError(f"'{key}' is not one of {', '.join(fields)}")
        fields[key] = bool(int(value)) if key == "tied" else type(fields[key])(value)
    return Shape(**fields), MIXES[mix]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        type=parse_model,
        help=f"SHAPE:MIX[:FIELD=VALUE...]. Shapes: {', '.join(SHAPES)}. "
        f"Mixes: {', '.join(MIXES)}. "
        f"Fields: {', '.join(field.name for field in dataclasses.fields(Shape))}.",
    )
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    shape, mix = arguments.model
    write_gguf(arguments.output, random_model(shape, mix, arguments.seed))


if __name__ == "__main__":
    main()
