"""Artifacts of format version 1, which every build must read and run. Never bake them again.

Their weights are random. The likeliest tokens were recorded from the f64 reference.
    window  a layer of Gemma 3 in F16, for the CPU and as PTX
    state   a DeltaNet and an attention layer of Qwen3.5 in Q8_0
    graph   tanh(x @ w + sin(p)) and a random op, with its MLIR
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from drive_engine import run_batches
from paths import BUILD, DRIVE_SEQUENCES
from rlxc import inspect, invoke_rlxc, list_targets, run_rlxc

DIRECTORY = Path(__file__).with_name("format-1")
RECORDED = json.loads((DIRECTORY / "recorded.json").read_text())
CPU, CUDA = "cpu:x86-64-v3", "cuda:sm_80"
PROMPT = "Version ~~ 1 is frozen, é. " * 3
SAMPLING = ["--temp", 1, "--top-k", 40, "--top-p", 0.95, "--min-p", 0.01, "--seed", 2**32 + 7]


def make_tokens(first, count):
    return [index * index % 251 for index in range(first, first + count)]


# Ragged steps. On the CPU, the longest sequence wraps a window's ring buffer.
BATCHES = [
    {"feeds": {0: make_tokens(0, 5), 2: make_tokens(7, 19)}},
    {"feeds": {1: make_tokens(1, 700), 2: make_tokens(3, 50)}, "last": True},
    *(
        {"feeds": {sequence: make_tokens(step + sequence, 1) for sequence in range(3)}}
        for step in range(4)
    ),
]


def get_target(name):
    target = next(target for target in list_targets() if str(target) == name)
    target.skip_unless_runnable()
    return target


def restrict_to_recorded(recorded, actual):
    """`actual`, without the keys and the later rows that `recorded` lacks."""
    if isinstance(recorded, dict):
        return {key: restrict_to_recorded(value, actual[key]) for key, value in recorded.items()}
    if isinstance(recorded, list) and recorded and isinstance(recorded[0], dict):
        return list(map(restrict_to_recorded, recorded, actual))
    return actual


@pytest.mark.parametrize("name", RECORDED)
def test_inspect_and_verify(name):
    artifact, recorded = DIRECTORY / f"{name}.rlx", RECORDED[name]
    assert run_rlxc("verify", artifact).endswith(": ok\n")
    assert restrict_to_recorded(recorded["inspect"], inspect(artifact)) == recorded["inspect"]
    assert recorded["inspect"]["receipts"][0]["route"] in run_rlxc("inspect", artifact, "--routes")
    weight, digest = recorded["weight"]
    dumped = invoke_rlxc("inspect", artifact, "--dump-weight", weight).stdout
    assert hashlib.sha256(dumped).hexdigest() == digest


@pytest.mark.parametrize(("name", "device"), [("window", CPU), ("window", CUDA), ("state", CPU)])
def test_language_model_output(name, device, tmp_path):
    target, recorded = get_target(device), RECORDED[name]
    (artifact := tmp_path / "m.rlx").symlink_to(DIRECTORY / f"{name}.rlx")
    assert target.run(artifact, "-p", PROMPT, "-n", 24, *SAMPLING) == recorded["text"]
    environment = target.emulator(artifact).get("environment", {})
    run_rlxc(
        *(DRIVE_SEQUENCES, artifact, target, tmp_path / "l.npy"),
        program=sys.executable,
        text=json.dumps(BATCHES),
        environment=environment | {"PYTHONPATH": str(BUILD / "python")},
    )
    assert np.load(tmp_path / "l.npy").argmax(1).tolist() == recorded["likeliest"]


@pytest.mark.parametrize(("name", "device"), [("window", CUDA), ("state", CPU)])
def test_engine_caches_prefixes_and_applies_penalties(name, device, tmp_path):
    (artifact := tmp_path / "m.rlx").symlink_to(DIRECTORY / f"{name}.rlx")
    request = {"tokens": make_tokens(0, 90), "max_tokens": 4, "frequency_penalty": 99}
    (first,), (second,) = run_batches(
        get_target(device), artifact, [[request], [request]], length=128, sequences=2
    )
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, 64)
    assert first["tokens"] == second["tokens"]
    assert len(set(first["tokens"])) == 4


def test_graph_output(tmp_path):
    (artifact := tmp_path / "m.rlx").symlink_to(DIRECTORY / "graph.rlx")
    x, p = np.float32([[1, -2, 3], [0, 1, 0]]), np.float32([0.5, -1])
    save_file({"p": p}, tmp_path / "p")
    options = ["--params", tmp_path / "p", "--forwards", 2]
    actual = get_target(CPU).forward(artifact, {"x": x}, *options)
    w = np.arange(6).reshape(3, 2) / 8
    np.testing.assert_allclose(actual["y"], np.tanh(x @ w + np.sin(p)), atol=1e-6)
    assert actual["noise"].tolist() == RECORDED["graph"]["noise"]
