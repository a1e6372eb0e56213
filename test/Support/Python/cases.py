"""The small random models that the tests run, by name."""

import dataclasses
from functools import partial

import numpy as np

from generate import MIXES, Shape, random_model, uniform
from gguf_writer import Model, write_gguf
from random_weights import f32_tensor

ENCODINGS = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "TQ2_0"]

# Several of these share a model. test_encodings.py tests each alone.
RARE_ENCODINGS = [
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "TQ1_0",
    "Q2_0",
    "Q1_0",
]

# A wrong key or position changes the logits only if the attention weights are not uniform.
ATTENTION_SHARPNESS = 2
SMALL = Shape("llama", 64, 96, 2, 4, 2, 16, 101, context=8192, rope_base=10000)
# Every row is an odd number of 256-element blocks.
BLOCKS = dataclasses.replace(SMALL, width=256, ffn=768, layers=1, head_size=64, kv_heads=1)


def small(mix="F32", settings=None, **changes):
    """`settings` are GGUF keys without their architecture prefix."""
    shape = dataclasses.replace(SMALL, **changes)
    model = random_model(shape, uniform(mix), sharpness=ATTENTION_SHARPNESS)
    for key, value in (settings or {}).items():
        model.metadata[f"{shape.architecture}.{key}"] = value
    return model


def blocks(mix, **changes):
    return random_model(dataclasses.replace(BLOCKS, **changes), mix)


def create_shuffled_mix(seed, encodings=ENCODINGS):
    """A mix that gives the matrices that share a kernel different encodings."""
    order = list(np.random.default_rng(seed).permutation(encodings))[:9]
    roles = ["token_embd", "output", "attn_q", "attn_k", "attn_v", "attn_output"]
    return uniform(
        "F32", **dict(zip([*roles, "ffn_gate", "ffn_up", "ffn_down"], order, strict=True))
    )


def floats(model, name):
    """An F32 tensor's values, to change in place."""
    tensor = model.tensors[name]
    (chunk,) = tensor.chunks
    return chunk.view(np.float32).reshape(tensor.shape)


def create_llama3_scaling_model():
    """Llama 3.1's scaling by 8, with frequency factors of 1 and 4, from a context of 64."""
    model = small()
    wavelengths = 2 * np.pi * SMALL.rope_base ** np.linspace(0, 1, 8, endpoint=False)
    smooth = np.clip((64 / wavelengths - 1) / (4 - 1), 0, 1)
    model.tensors["rope_freqs.weight"] = f32_tensor(1 / ((1 - smooth) / 8 + smooth))
    return model


def create_long_rope_model(original_context=2048):
    model = small(architecture="phi3")
    factor = model.metadata["phi3.context_length"] / original_context
    magnitude = np.sqrt(1 + np.log(factor) / np.log(original_context))
    model.metadata |= {
        "phi3.rope.dimension_count": 12,
        "phi3.rope.scaling.original_context_length": original_context,
        "phi3.rope.scaling.attn_factor": float(magnitude),
    }
    model.tensors["rope_factors_short.weight"] = f32_tensor(np.linspace(1, 1.5, 6))
    model.tensors["rope_factors_long.weight"] = f32_tensor(np.linspace(1.2, 9, 6))
    return model


def create_biased_model():
    model = small()
    random = np.random.default_rng(1)
    for name, tensor in list(model.tensors.items()):
        if name.startswith("blk.") and len(tensor.shape) == 2:
            bias = random.normal(0, 0.5, tensor.shape[0])
            model.tensors[name.replace(".weight", ".bias")] = f32_tensor(bias)
    return model


def create_uneven_layers_model():
    per_layer = {"attention.head_count": [4, 6], "attention.head_count_kv": [2, 3]}
    model = small(settings=per_layer | {"feed_forward_length": [96, 40]})
    other = small(heads=6, kv_heads=3, ffn=40)
    model.tensors |= {name: data for name, data in other.tensors.items() if "blk.1." in name}
    return model


def create_f16_overflow_model(mix):
    """The feed-forward network's activations and the residual are far above 65504."""
    model = blocks(MIXES[mix])
    floats(model, "blk.0.ffn_norm.weight")[:] *= 1000
    return model


def write_shards(directory, model, count):
    paths = []
    for index in range(count):
        split = {
            "split.no": np.uint16(index),
            "split.count": np.uint16(count),
            "split.tensors.count": np.int32(len(model.tensors)),
        }
        tensors = dict(list(model.tensors.items())[index::count])
        shard = Model(split | (model.metadata if index == 0 else {}), tensors)
        paths.append(write_gguf(directory / f"m-{index + 1:05}-of-{count:05}.gguf", shard))
    return paths


# A DeltaNet with more value heads than key heads, then attention.
HYBRID = {
    "architecture": "qwen35",
    "head_size": 32,
    "delta_heads": 4,
    "delta_key_heads": 2,
    "delta_size": 32,
    "interval": 2,
}


def hybrid(mix="F32", **changes):
    changes = HYBRID | changes
    model = small(mix, **changes)
    # transformers hard-codes this epsilon for the normalization of a DeltaNet's keys.
    model.metadata[f"{changes['architecture']}.attention.layer_norm_rms_epsilon"] = 1e-6
    return model


YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 2048,
}

LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
GEMMA = {"tied": True, "window": 24, "interval": 2, "rope_base": 1e6}
# Like the small sizes of Gemma 4, and like the large ones.
SHARING = GEMMA | {"architecture": "gemma4", "layers": 4, "shared_layers": 2, "layer_width": 32}
KEYS_AS_VALUES = GEMMA | {"architecture": "gemma4", "global_kv_heads": 1}

# Each tests a config key or a tensor's semantics, and has a Hugging Face form.
FAMILIES = {
    "llama": small,
    "llama-tied": partial(small, tied=True),
    "llama-biases": create_biased_model,
    "llama3-scaling": create_llama3_scaling_model,
    "linear-scaling": partial(small, settings=LINEAR),
    "qwen2": partial(small, architecture="qwen2", rope_base=1e6),
    "qwen2-yarn": partial(small, architecture="qwen2", settings=YARN),
    "qwen3": partial(small, architecture="qwen3", head_size=32, tied=True),
    "qwen35": hybrid,
    # Every expert is selected, so that no near tie in routing affects later tokens.
    "qwen35moe": partial(hybrid, architecture="qwen35moe", ffn=32, experts=3, experts_used=3),
    "gemma3": partial(small, architecture="gemma3", settings=LINEAR, **GEMMA),
    "gemma4-sharing": partial(small, **SHARING),
    "gemma4-keys-as-values": partial(small, **KEYS_AS_VALUES),
    "gemma4-experts": partial(small, **KEYS_AS_VALUES, ffn=32, experts=3, experts_used=3),
    "phi3-window": partial(small, architecture="phi3", settings={"attention.sliding_window": 24}),
    "phi3-longrope": create_long_rope_model,
    "bitnet": partial(small, architecture="bitnet", tied=True),
    "gpt2": partial(small, architecture="gpt2", kv_heads=4, tied=True, context=200),
}

SHAPES = {
    "head-8": partial(small, width=40, ffn=172, heads=5, kv_heads=5, head_size=8),
    "head-40": partial(small, "F16", width=72, ffn=50, heads=3, kv_heads=1, head_size=40),
    "head-64": partial(
        small, architecture="qwen2", width=448, heads=7, kv_heads=1, head_size=64, layers=1
    ),
    "head-80": partial(small, architecture="qwen3", heads=6, head_size=80, layers=1),
    "head-128": partial(small, architecture="qwen3", heads=4, head_size=128, layers=1),
    "head-192": partial(small, heads=3, kv_heads=1, head_size=190, layers=1),
    "head-256": partial(small, heads=2, kv_heads=1, head_size=256, layers=1),
    "wide-window": partial(
        small, "F16", architecture="gemma3", heads=1, kv_heads=1, head_size=256, layers=1, **GEMMA
    ),
    "head-512": partial(small, architecture="qwen3", heads=2, kv_heads=1, head_size=512, layers=1),
    "group-20": partial(small, heads=20, kv_heads=1, layers=1),
    "odd-floats": partial(small, "BF16", width=37, ffn=19, heads=3, kv_heads=3, head_size=6),
    "odd-q8_0": partial(blocks, MIXES["Q8_0"], width=96, ffn=160, head_size=40),
    "odd-q4_0": partial(blocks, uniform("Q4_0"), width=160, ffn=32, head_size=24, tied=True),
    "long-rows": partial(blocks, uniform("Q8_0"), width=32, ffn=4128, head_size=8),
    "many-rows": partial(blocks, uniform("Q4_0"), width=32, ffn=32, head_size=8, vocabulary=5003),
    "partial-rope": partial(small, architecture="qwen3", settings={"rope.dimension_count": 6}),
    "uneven-layers": create_uneven_layers_model,
    "delta-128": partial(hybrid, "F16", delta_heads=2, delta_key_heads=1, delta_size=128),
    "delta-96": partial(hybrid, "F16", delta_heads=5, delta_key_heads=1, delta_size=96),
}

MIXTURES = {
    **{name: partial(blocks, uniform(name)) for name in ENCODINGS},
    "Q4_K_M": partial(blocks, MIXES["Q4_K_M"], architecture="qwen3", layers=2, ffn=256, tied=True),
    "Q5_K_M": partial(blocks, MIXES["Q5_K_M"], architecture="qwen2", width=768, heads=12, ffn=256),
    **{
        f"scrambled-{seed}": partial(blocks, create_shuffled_mix(seed), ffn=256)
        for seed in range(3)
    },
    "Q4_K_M-narrow": partial(blocks, MIXES["Q4_K_M"], width=160, ffn=256, head_size=24),
    **{
        f"rarer-{seed}": partial(blocks, create_shuffled_mix(seed, RARE_ENCODINGS), ffn=256)
        for seed in range(2)
    },
    **{
        f"past-f16-{mix}": partial(create_f16_overflow_model, mix)
        for mix in ("F16", "Q8_0", "Q4_K", "Q4_1")
    },
}

MIXTURES["qwen35-Q4_K_M"] = partial(
    blocks, MIXES["Q4_K_M"], **HYBRID | {"delta_size": 64, "head_size": 64}, layers=2, ffn=256
)

MIXTURES["gemma4-Q4_K_M"] = partial(
    blocks, MIXES["Q4_K_M"], **SHARING | {"layers": 3, "shared_layers": 1}, ffn=256
)

# Small enough to run over many tokens.
LONG = {
    "long-f16": partial(small, "F16", architecture="qwen3", head_size=64, layers=1),
    "long-q8_0": partial(blocks, MIXES["Q8_0"], width=64, ffn=96, head_size=16, layers=2),
}

CASES = FAMILIES | SHAPES | MIXTURES | LONG
