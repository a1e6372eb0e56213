"""YaRN's optional keys, and LongRoPE's switch between its two sets of factors."""

import json
import sys

import numpy as np
import pytest

from cases import YARN, create_long_rope_model, small
from generate import random_tokens
from gguf_writer import write_gguf
from paths import BUILD, DRIVE_SEQUENCES
from reference import Reference, assert_close
from rlxc import get_default_target, run_rlxc

ORIGINAL_CONTEXT = 70


@pytest.mark.parametrize(
    ("settings", "equivalent"),
    [
        ({"yarn_attn_factor": 0.878}, {}),
        ({"yarn_truncate": False}, {"yarn_truncate": False}),
        ({"yarn_ext_factor": 0.0, "yarn_attn_factor": 1.5}, {"type": "linear", "attn_factor": 1.5}),
    ],
    ids=["attn_factor", "truncate", "no_extrapolation"],
)
def test_yarn_keys_in_a_gguf(settings, equivalent, tmp_path):
    def write_model(name, scaling):
        keys = YARN | {f"rope.scaling.{key}": value for key, value in scaling.items()}
        return write_gguf(tmp_path / name, small(layers=1, settings=keys))

    target, tokens = get_default_target(), random_tokens(200, 100)
    artifact = target.bake(write_model("m.gguf", settings), tmp_path / "m.rlx")
    expected = Reference(write_model("equivalent.gguf", equivalent)).logits(tokens)
    assert_close(target.logits(artifact, tokens, 0)[1], expected, 0.005)


@pytest.fixture(scope="module")
def long_rope_source(tmp_path_factory):
    path = tmp_path_factory.mktemp("longrope") / "m.gguf"
    return write_gguf(path, create_long_rope_model(ORIGINAL_CONTEXT))


def test_long_rope_switches_when_generation_passes_the_original_context(
    backend, long_rope_source, tmp_path
):
    reference, prompt = Reference(long_rope_source), random_tokens(ORIGINAL_CONTEXT - 3, 100)
    artifact = backend.bake(long_rope_source, tmp_path / "m.rlx")
    tokens, logits = backend.logits(artifact, prompt, 8, "--temp", 0, "--ctx", 4096)
    sequence = prompt + tokens[:-1]
    expected = reference.logits(sequence)
    expected[:ORIGINAL_CONTEXT] = reference.logits(sequence[:ORIGINAL_CONTEXT])
    assert_close(logits, expected, 0.005)
    # Without --logits a GPU launches steps ahead, across the switch.
    assert backend.generate(artifact, prompt, 8, "--temp", 0, "--ctx", 128) == tokens


def test_long_rope_depends_only_on_each_sequence_length(long_rope_source, tmp_path):
    target, reference = get_default_target(), Reference(long_rope_source)
    artifact = target.bake(long_rope_source, tmp_path / "m.rlx", "--no-hoist")
    calls = [
        {"feeds": {0: random_tokens(80, 100), 1: random_tokens(66, 100)}},
        {"feeds": {0: [1], 1: [2]}},
        # A short sequence takes a long one's prefix, and the reverse.
        {"share": [2, 0, 64]},
        {"feeds": {0: [3], 2: [4]}},
        {"share": [2, 1, 64]},
        {"feeds": {1: [5], 2: random_tokens(10, 100)}},
        {"keep": [0, 30]},
        {"feeds": {0: [6], 1: [7], 2: [8]}},
    ]
    output = tmp_path / "logits.npy"
    results = run_rlxc(
        *(DRIVE_SEQUENCES, artifact, target, output),
        program=sys.executable,
        text=json.dumps(calls),
        environment={"PYTHONPATH": str(BUILD / "python")},
    )
    assert [result for result in json.loads(results) if result] == [64, 64, 30]
    sequences, expected = [[], [], []], []
    for call in calls:
        if "keep" in call:
            index, length = call["keep"]
            del sequences[index][length:]
        if "share" in call:
            index, source, length = call["share"]
            sequences[index] = sequences[source][:length]
        for index, tokens in call.get("feeds", {}).items():
            sequences[index] += tokens
            expected.append(reference.logits(sequences[index])[-len(tokens) :])
    assert_close(np.load(output), np.concatenate(expected), 0.005)
