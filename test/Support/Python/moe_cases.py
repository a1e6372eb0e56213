"""Small mixture-of-experts models, and the forms in which files store their experts."""

import dataclasses

import numpy as np

from cases import BLOCKS, small
from generate import MIXES, random_model, uniform
from gguf_writer import Tensor
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory

ROLES = ("gate", "up", "down")


def build_quantized_model(mix, **changes):
    return random_model(dataclasses.replace(BLOCKS, architecture="qwen3moe", **changes), mix)


# One layer each, so that a near tie between experts affects only its own token.
MOE_CASES = {
    "mixtral": lambda: small(layers=1, experts=4, experts_used=2),
    "qwen3moe": lambda: small(
        "F16", architecture="qwen3moe", layers=1, ffn=48, experts=37, experts_used=5
    ),
    "among-all": lambda: small(
        settings={"expert_weights_norm": False},
        architecture="qwen3moe",
        layers=1,
        experts=6,
        experts_used=1,
    ),
    "Q4_K_M": lambda: build_quantized_model(MIXES["Q4_K_M"], experts=8, experts_used=3),
    "mixed": lambda: build_quantized_model(
        uniform("Q8_0", ffn_gate="Q4_0", ffn_up="BF16"), ffn=288, experts=12, experts_used=2
    ),
}


def take_experts(model):
    """Removes the experts, and returns each role's type and its [experts, rows, bytes]."""
    tensors = {role: model.tensors.pop(f"blk.0.ffn_{role}_exps.weight") for role in ROLES}
    return {
        role: (each, np.concatenate(each.chunks).reshape(*each.shape[:2], -1))
        for role, each in tensors.items()
    }


def convert_expert_tensors(model, form, names):
    """Returns the experts' tensors, `apart` or with gate and up `merged`."""
    experts = take_experts(model)
    if form == "apart":
        return {
            names(role, number): Tensor(like.type, like.shape[1:], [rows.ravel()])
            for role, (like, data) in experts.items()
            for number, rows in enumerate(data)
        }
    gate = experts["gate"][0]
    both = np.hstack([experts["gate"][1], experts["up"][1]])
    return {
        names("gate_up"): Tensor(gate.type, (*both.shape[:2], gate.shape[2]), [both.ravel()]),
        names("down"): experts["down"][0],
    }


def write_moe_directory(path, case, form):
    model = MOE_CASES[case]()
    architecture = model.metadata["general.architecture"]
    is_mixtral = architecture == "llama"
    module = f"model.layers.0.{'block_sparse_moe' if is_mixtral else 'mlp'}"

    def names(role, number=None):
        if number is None:
            return f"{module}.experts.{role}_proj"
        last = {"gate": "w1", "up": "w3", "down": "w2"}[role] if is_mixtral else f"{role}_proj"
        return f"{module}.experts.{number}.{last}.weight"

    own = convert_expert_tensors(model, form, names)
    own[f"{module}.gate.weight"] = router = model.tensors.pop("blk.0.ffn_gate_inp.weight")
    tensors = build_hf_tensors(model) | {
        name: (["F32", "F16"][each.type], each.shape, b"".join(each.chunks))
        for name, each in own.items()
    }
    config = build_hf_config(model)
    config["num_experts_per_tok"] = model.metadata[f"{architecture}.expert_used_count"]
    if is_mixtral:
        config |= {"model_type": "mixtral", "num_local_experts": router.shape[0]}
    else:
        config |= {
            "model_type": "qwen3_moe",
            "num_experts": router.shape[0],
            "moe_intermediate_size": config["intermediate_size"],
            "intermediate_size": 8,
            "norm_topk_prob": case != "among-all",
        }
    return write_hf_directory(path, config, tensors)
