"""Accuracy on a trained model, which is downloaded. Run with -s to see the figures."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
from huggingface_hub import snapshot_download

from cases import small
from gguf_writer import Model, Tensor, write_gguf
from hf_directories import SETTINGS, get_hf_tensor_name, is_reordered
from paths import PEER, get_peer_directory
from peer import Peer
from reference import Reference, kl_divergence
from rlxc import get_default_target, run_rlxc

TEXT = """\
The ferry left the harbour an hour late, because a lorry had broken down on the ramp and nobody \
could find the driver. By the time we passed the lighthouse the wind had turned to the north, and \
most of the passengers had gone below to drink tea. I stayed on deck with an old surveyor, who \
told me how the coast had been mapped in 1868: a chain of triangles, each measured three times, \
from a base line of 7,412 metres laid out on the sand. The error after two hundred kilometres was \
less than the width of a door.

def area(a, b, c):
    s = (a + b + c) / 2
    return (s * (s - a) * (s - b) * (s - c)) ** 0.5

"That is all the mathematics we needed," he said, "and a great deal of patience." When I asked \
what had become of the instruments, he laughed and said that"""
DECODED = 128

# For a run without a peer. On a CPU, llama.cpp measured 2.8e-3 and 1.1e-4 in prefill.
LIMITS = {"Q8_0": 4e-3, "BF16": 2e-4}


@pytest.fixture(scope="module")
def directory():
    patterns = ["*.json", "model.safetensors"]
    try:
        return Path(
            snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
        )
    except OSError as error:
        pytest.skip(f"cannot download SmolLM2: {error}")


@pytest.fixture(scope="module")
def prompt(directory, tmp_path_factory):
    artifact = get_default_target().bake(directory, tmp_path_factory.mktemp("prompt") / "smol.rlx")
    return json.loads(run_rlxc("tokenize", artifact, text=TEXT))


def convert(directory, encoding, path):
    """As llama.cpp's converter would, but without the vocabulary."""
    config = json.loads((directory / "config.json").read_text()) | {"head_dim": 64}
    model = Model({"general.architecture": "llama", "tokenizer.ggml.model": "none"})
    model.metadata |= {
        f"llama.{key}": config[name] for key, name in SETTINGS.items() if name in config
    }
    model.metadata["llama.rope.freq_base"] = float(config["rope_theta"])
    sources = dict(safetensors.deserialize((directory / "model.safetensors").read_bytes()))
    for name in small(layers=config["num_hidden_layers"], tied=True).tensors:
        source = sources.pop(get_hf_tensor_name(name))
        bits = np.frombuffer(source["data"], np.uint16).astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(source["shape"])
        if is_reordered("llama", name):
            values = values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType[encoding if values.ndim == 2 else "F32"]
        data = gguf.quantize(values, kind).reshape(-1).view(np.uint8)
        model.tensors[name] = Tensor(kind, values.shape, [data])
    assert not sources
    return write_gguf(path, model)


@pytest.fixture(scope="module", params=LIMITS)
def encoded(request, directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("smol") / "smol.gguf"
    return request.param, convert(directory, request.param, path)


@pytest.fixture
def real_target(target):
    if target.is_emulated:
        pytest.skip("the emulator is too slow for this model")
    return target


def test_divergence(real_target, encoded, prompt, tmp_path):
    encoding, source = encoded
    artifact = real_target.bake(source, tmp_path / "smol.rlx")
    tokens, logits = real_target.logits(artifact, prompt, DECODED + 1, "--temp", 1, "--seed", 1)
    expected = Reference(source).logits(prompt + tokens[:-1])
    if PEER:
        peer = Peer(get_peer_directory(), source, real_target.backend, threads=1)
        peer_logits = peer.logits(prompt, tokens[:-1])
        peer.close()
    results = []
    for path, rows in {"prefill": slice(len(prompt)), "decode": slice(len(prompt), None)}.items():
        ours = kl_divergence(expected[rows], logits[rows])
        theirs = kl_divergence(expected[rows], peer_logits[rows]) if PEER else float("nan")
        print(f"\n{real_target} {encoding} {path}: KL {ours:.2e}, llama.cpp {theirs:.2e}", end="")
        results.append((ours, 1.1 * theirs + 1e-5 if PEER else LIMITS[encoding]))
    assert all(ours <= limit for ours, limit in results), results


def test_the_directory_writes_sense(real_target, directory, tmp_path):
    artifact = real_target.bake(directory, tmp_path / "smol.rlx")
    options = ["--raw", "-p", "The capital of France is", "-n", 8, "--temp", 0]
    assert "Paris" in real_target.run(artifact, *options)
    question = ["-p", "What is the capital of France?", "-n", 12, "--temp", 0]
    assert real_target.run(artifact, *question).startswith("The capital of France is Paris")
