"""Converts a random model with Llama's tensors to another architecture."""

import re
from collections.abc import Callable

import numpy as np

from gguf_writer import Model, Tensor
from random_weights import f32_tensor


def concatenate_tensors(model: Model, roles: list[str], fused_role: str) -> None:
    """In each layer, concatenates the rows of `roles`."""
    for name in [name for name in model.tensors if f".{roles[0]}." in name]:
        tensors = [model.tensors.pop(name.replace(roles[0], role)) for role in roles]
        shape = (sum(tensor.shape[0] for tensor in tensors), *tensors[0].shape[1:])
        chunks = [chunk for tensor in tensors for chunk in tensor.chunks]
        model.tensors[name.replace(roles[0], fused_role)] = Tensor(tensors[0].type, shape, chunks)


def convert_to_phi3(model: Model) -> None:
    concatenate_tensors(model, ["attn_q", "attn_k", "attn_v"], "attn_qkv")
    concatenate_tensors(model, ["ffn_gate", "ffn_up"], "ffn_up")


def convert_to_gpt2(model: Model) -> None:
    random, metadata = np.random.default_rng(2), model.metadata
    concatenate_tensors(model, ["attn_q", "attn_k", "attn_v"], "attn_qkv")
    for name, tensor in list(model.tensors.items()):
        if "ffn_gate" in name:
            del model.tensors[name]
        elif name != "token_embd.weight":
            bias = random.normal(0, 0.1 if name.startswith("output") else 0.5, tensor.shape[0])
            model.tensors[name.replace(".weight", ".bias")] = f32_tensor(bias)
    # The mean is far from 0, so that a norm that does not subtract it fails.
    shape = metadata["gpt2.context_length"], metadata["gpt2.embedding_length"]
    model.tensors["position_embd.weight"] = f32_tensor(random.normal(2, 1, shape))
    del metadata["gpt2.rope.freq_base"]
    epsilon = metadata.pop("gpt2.attention.layer_norm_rms_epsilon")
    metadata["gpt2.attention.layer_norm_epsilon"] = epsilon


def convert_to_bitnet(model: Model) -> None:
    random = np.random.default_rng(3)
    for name, tensor in list(model.tensors.items()):
        if name.startswith("blk.") and len(tensor.shape) == 2:
            model.tensors[name.replace("weight", "scale")] = f32_tensor(random.uniform(0.5, 2, 1))
        if match := re.fullmatch(r"(blk\.\d+\.\w+)_(output|down)\.weight", name):
            norm_weight = random.uniform(-1.5, 1.5, tensor.shape[1])
            model.tensors[f"{match[1]}_sub_norm.weight"] = f32_tensor(norm_weight)


ARCHITECTURE_CONVERTERS: dict[str, Callable[[Model], None]] = {
    "phi3": convert_to_phi3,
    "gpt2": convert_to_gpt2,
    "bitnet": convert_to_bitnet,
}
