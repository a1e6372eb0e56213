"""Hugging Face tensor names and configs of the architectures that differ from Llama's."""

import numpy as np


def get_f32_values(tensor):
    return np.concatenate(tensor.chunks).view(np.float32).reshape(tensor.shape)


LAYER = r"blk\.(\d+)\."
# By architecture, the renamings that take precedence over those of hf_directories.py.
NAMES = {
    "gemma": {
        LAYER + "ffn_norm": r"model.layers.\1.pre_feedforward_layernorm",
        LAYER + r"(pre|post)_ffw_norm": r"model.layers.\1.\2_feedforward_layernorm",
        LAYER + "inp_gate": r"model.layers.\1.per_layer_input_gate",
        LAYER + "proj": r"model.layers.\1.per_layer_projection",
        LAYER + "post_norm": r"model.layers.\1.post_per_layer_input_norm",
        LAYER + "layer_output_scale.weight": r"model.layers.\1.layer_scalar",
        LAYER + "ffn_gate_inp.weight": r"model.layers.\1.router.proj.weight",
        LAYER + "ffn_gate_inp.scale": r"model.layers.\1.router.scale",
        LAYER + "ffn_down_exps.scale": r"model.layers.\1.router.per_expert_scale",
        LAYER + r"ffn_(\w+)_exps.weight": r"model.layers.\1.experts.\2_proj",
        "per_layer_token_embd": "model.embed_tokens_per_layer",
        "per_layer_model_proj": "model.per_layer_model_projection",
        "per_layer_proj_norm": "model.per_layer_projection_norm",
    },
    "phi3": {
        LAYER + "attn_qkv": r"model.layers.\1.self_attn.qkv_proj",
        LAYER + "ffn_up": r"model.layers.\1.mlp.gate_up_proj",
    },
    "bitnet": {
        LAYER + "attn_sub_norm": r"model.layers.\1.self_attn.attn_sub_norm",
        LAYER + "ffn_sub_norm": r"model.layers.\1.mlp.ffn_sub_norm",
    },
    "gpt2": {
        "token_embd": "transformer.wte",
        "position_embd": "transformer.wpe",
        "output_norm": "transformer.ln_f",
        LAYER + "attn_norm": r"transformer.h.\1.ln_1",
        LAYER + "ffn_norm": r"transformer.h.\1.ln_2",
        LAYER + "attn_qkv": r"transformer.h.\1.attn.c_attn",
        LAYER + "attn_output": r"transformer.h.\1.attn.c_proj",
        LAYER + "ffn_up": r"transformer.h.\1.mlp.c_fc",
        LAYER + "ffn_down": r"transformer.h.\1.mlp.c_proj",
    },
}
NAMES["gemma3"] = NAMES["gemma4"] = NAMES.pop("gemma")


def get_hf_values(model, name):
    """Inverts the converter's transform of a tensor. None if a directory has no such tensor."""
    architecture, data = model.metadata["general.architecture"], get_f32_values(model.tensors[name])
    if name.startswith("rope_") or (architecture == "bitnet" and name.endswith(".scale")):
        return None
    if architecture == "bitnet" and (scale := model.tensors.get(name[: -len("weight")] + "scale")):
        return data * get_f32_values(scale)
    if architecture == "gpt2" and name.startswith("blk."):
        return data.T
    return data - 1 if architecture == "gemma3" and "norm" in name else data


def adapt_gemma_config(config, get_config):
    is_sliding = get_config("attention.sliding_window_pattern")
    config |= {
        "model_type": config["model_type"] + "_text",
        "sliding_window": get_config("attention.sliding_window"),
        "layer_types": ["sliding_attention" if flag else "full_attention" for flag in is_sliding],
        "final_logit_softcapping": get_config("final_logit_softcapping"),
        "pad_token_id": None,
    }
    if config["model_type"] == "gemma3_text":
        sliding_rope_base = get_config("rope.freq_base_swa")
        return config | {
            "query_pre_attn_scalar": config["head_dim"],
            "rope_local_base_freq": sliding_rope_base,
        }
    del config["rope_scaling"]
    kv_heads = config["num_key_value_heads"]
    return config | {
        "head_dim": get_config("attention.key_length_swa"),
        "global_head_dim": config["head_dim"],
        "num_key_value_heads": kv_heads[0],
        "num_global_key_value_heads": kv_heads[-1],
        "attention_k_eq_v": kv_heads[0] != kv_heads[-1],
        "num_kv_shared_layers": get_config("attention.shared_kv_layers"),
        "hidden_size_per_layer_input": get_config("embedding_length_per_layer_input"),
        "vocab_size_per_layer_input": config["vocab_size"],
        "enable_moe_block": bool(get_config("expert_count")),
        "num_experts": get_config("expert_count"),
        "top_k_experts": get_config("expert_used_count"),
        "moe_intermediate_size": get_config("expert_feed_forward_length"),
        "rope_parameters": {
            "sliding_attention": {
                "rope_type": "default",
                "rope_theta": get_config("rope.freq_base_swa"),
            },
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": config.pop("rope_theta"),
                "partial_rotary_factor": 0.25,
            },
        },
    }


def adapt_hf_config(model, config):
    """`config` is the config.json of a Llama with the same sizes."""
    architecture = config["model_type"]

    def get_config(key):
        return model.metadata.get(f"{architecture}.{key}")

    if architecture.startswith("gemma"):
        return adapt_gemma_config(config, get_config)
    if architecture == "gpt2":
        names = {
            "n_embd": "hidden_size",
            "n_inner": "intermediate_size",
            "n_layer": "num_hidden_layers",
            "n_head": "num_attention_heads",
            "n_positions": "max_position_embeddings",
            "vocab_size": "vocab_size",
            "model_type": "model_type",
        }
        return {key: config[name] for key, name in names.items()}
    if architecture == "bitnet":
        return config | {"hidden_act": get_config("hidden_activation") or "silu"}
    config |= {"sliding_window": get_config("attention.sliding_window"), "pad_token_id": None}
    if "rope_factors_long.weight" in model.tensors:
        config |= config["rope_scaling"] | {"partial_rotary_factor": 0.75}
        config["rope_scaling"] = {"type": "longrope"} | {
            f"{name}_factor": get_f32_values(model.tensors[f"rope_factors_{name}.weight"]).tolist()
            for name in ("short", "long")
        }
    return config
