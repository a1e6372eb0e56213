"""Writes a random model as the Hugging Face directory that would convert to it."""

import json
import re
import struct

import numpy as np

import hf_architectures

# A pattern for the start of a GGUF name, and its replacement. The first match applies.
NAMES = {
    r"token_embd": "model.embed_tokens",
    r"output_norm": "model.norm",
    r"output": "lm_head",
    r"blk\.(\d+)\.attn_norm": r"model.layers.\1.input_layernorm",
    r"blk\.(\d+)\.attn_qkv": r"model.layers.\1.linear_attn.in_proj_qkv",
    r"blk\.(\d+)\.attn_gate": r"model.layers.\1.linear_attn.in_proj_z",
    r"blk\.(\d+)\.ssm_(a|b)(lpha|eta)": r"model.layers.\1.linear_attn.in_proj_\2",
    r"blk\.(\d+)\.ssm_a": r"model.layers.\1.linear_attn.A_log",
    r"blk\.(\d+)\.ssm_dt.bias": r"model.layers.\1.linear_attn.dt_bias",
    r"blk\.(\d+)\.ssm_out": r"model.layers.\1.linear_attn.out_proj",
    r"blk\.(\d+)\.ssm_(conv1d|norm)": r"model.layers.\1.linear_attn.\2",
    r"blk\.(\d+)\.(ffn|post_attention)_norm": r"model.layers.\1.post_attention_layernorm",
    r"blk\.(\d+)\.attn_([qk]_norm)": r"model.layers.\1.self_attn.\2",
    r"blk\.(\d+)\.attn_([qkvo])\w*": r"model.layers.\1.self_attn.\2_proj",
    r"blk\.(\d+)\.ffn_gate_inp_shexp": r"model.layers.\1.mlp.shared_expert_gate",
    r"blk\.(\d+)\.ffn_gate_inp": r"model.layers.\1.mlp.gate",
    r"blk\.(\d+)\.ffn_(\w+)_shexp": r"model.layers.\1.mlp.shared_expert.\2_proj",
    r"blk\.(\d+)\.ffn_(\w+)_exps.weight": r"model.layers.\1.mlp.experts.\2_proj",
    r"blk\.(\d+)\.ffn_(\w+)": r"model.layers.\1.mlp.\2_proj",
}
SETTINGS = {
    "vocab_size": "vocab_size",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
QWEN35_EXPERT_KEYS = {
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}
ROPE_SCALING_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
DTYPES = {0: "F32", 1: "F16", 30: "BF16"}


def get_hf_tensor_name(name, architecture=None):
    names = [*hf_architectures.NAMES.get(architecture, {}).items(), *NAMES.items()]
    return next(re.sub(old, new, name) for old, new in names if re.match(old, name))


def is_reordered(architecture, name):
    """Whether a GGUF holds each head's two halves of rows interleaved."""
    return architecture == "llama" and re.search(r"attn_[qk]\.", name)


def build_hf_config(model):
    architecture = model.metadata["general.architecture"]

    def translate(keys):
        values = {new: model.metadata.get(f"{architecture}.{old}") for old, new in keys.items()}
        return {key: value for key, value in values.items() if value is not None}

    has_rope_factors = "rope_freqs.weight" in model.tensors
    config = translate(SETTINGS) | {
        "model_type": architecture,
        "rope_scaling": LLAMA3_SCALING
        if has_rope_factors
        else translate(ROPE_SCALING_KEYS) or None,
        "tie_word_embeddings": "output.weight" not in model.tensors,
        "attention_bias": "blk.0.attn_output.bias" in model.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in model.tensors,
    }
    if architecture in hf_architectures.NAMES:
        return hf_architectures.adapt_hf_config(model, config)
    if architecture.startswith("qwen35"):
        config |= translate(QWEN35_EXPERT_KEYS) | {
            "model_type": "qwen3_5_moe_text" if "moe" in architecture else "qwen3_5_text",
            "linear_value_head_dim": config["linear_key_head_dim"],
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": config.pop("rope_theta"),
                "partial_rotary_factor": 0.25,
                "mrope_section": [2, 1, 1],
                "mrope_interleaved": True,
            },
        }
        del config["rope_scaling"]
    return config


def get_qwen35_hf_values(config, name, values):
    """Inverts the converter's transform of an F32 tensor."""
    heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
    order = np.arange(heads).reshape(-1, config["linear_num_key_heads"]).T.ravel()
    rows = (order[:, None] * size + np.arange(size)).ravel()
    if re.search("attn_qkv|conv1d", name):
        first = len(values) - len(rows)
        values = np.concatenate([values[:first], values[first + rows]])
        return values[:, None] if "conv1d" in name else values
    if re.search(r"ssm_(a$|alpha|beta|dt)", name):
        return np.log(-values[order]) if name.endswith("ssm_a") else values[order]
    if re.search("attn_gate|ssm_out", name):
        return values[rows] if "gate" in name else values[:, rows]
    if "inp_shexp" in name:
        return values[None]
    return values - 1 if "norm" in name and "ssm" not in name else values


def build_hf_tensors(model):
    """The dtype, shape and bytes of each, by name."""
    architecture = model.metadata["general.architecture"]
    if architecture in hf_architectures.NAMES:
        return {
            get_hf_tensor_name(name, architecture): ("F32", data.shape, data.tobytes())
            for name in model.tensors
            if (data := hf_architectures.get_hf_values(model, name)) is not None
        }
    config = build_hf_config(model)
    tensors = {}
    for name, tensor in model.tensors.items():
        data = np.concatenate(tensor.chunks).reshape(tensor.shape[0], -1)
        if is_reordered(config["model_type"], name):
            data = data.reshape(-1, config["head_dim"] // 2, 2, data.shape[1]).swapaxes(1, 2)
        if "linear_value_head_dim" in config:
            data = get_qwen35_hf_values(config, name, data.view(np.float32).reshape(tensor.shape))
            if "up_exps" in name:
                _, shape, gate = tensors.pop(get_hf_tensor_name(name.replace("up", "gate")))
                data = np.hstack([np.frombuffer(gate, np.float32).reshape(shape), data])
                name = name.replace("up", "gate_up")
            tensors[get_hf_tensor_name(name)] = ("F32", data.shape, data.tobytes())
        elif name != "rope_freqs.weight":
            tensors[get_hf_tensor_name(name)] = (DTYPES[tensor.type], tensor.shape, data.tobytes())
    return tensors


def write_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    body = b"".join(data for _, _, data in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def write_hf_directory(directory, config, tensors, shards=1):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    if shards == 1:
        write_safetensors(directory / "model.safetensors", tensors)
        return directory
    weight_map = {}
    for index in range(shards):
        name = f"model-{index + 1:05}-of-{shards:05}.safetensors"
        part = dict(list(tensors.items())[index::shards])
        write_safetensors(directory / name, part)
        weight_map |= dict.fromkeys(part, name)
    index = {"metadata": {}, "weight_map": weight_map}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))
    return directory
