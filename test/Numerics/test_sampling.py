"""Each target's tokens against the definition in Step.h, computed here by sorting."""

import numpy as np
import pytest

from cases import blocks
from drive_engine import get_allowed_tokens, run_batches
from generate import uniform
from gguf_writer import write_gguf
from reference import log_softmax

SEED = 0x1234_5678_9ABC
# Temperature, top-k, top-p and min-p.
SETTINGS = [
    (0, 40, 0.95, 0.05),
    (0.8, 40, 0.95, 0.05),
    (1.5, 0, 1, 0),
    (0.05, 0, 1, 0),
    (1e6, 10**6, 1, 0),
    (3, 0, 0.3, 0),
    (3, 700, 0.8, 0),
    (3, 0, 1, 0.4),
    (3, 1, 1, 0),
    (3, 10**6, 0.01, 1),
]


def mix_bits(words):
    words = np.asarray(words, np.uint32).reshape(-1)
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16


def sample_token(logits, position, temperature, top_k, top_p, min_p):
    if temperature == 0:
        return logits.argmax()
    order = np.argsort(-logits, kind="stable")[: top_k or None]
    weights = np.exp(logits[order].astype(np.float64) - logits.max())
    before = (np.cumsum(weights) - weights) / weights.sum()
    candidates = order[((before < top_p) | (top_p == 1)) & (weights >= min_p)]
    seed = mix_bits(np.uint32(SEED & 0xFFFFFFFF) ^ mix_bits((SEED >> 32) + 0x9E3779B9))
    bits = mix_bits(mix_bits(seed + np.uint32(position)) ^ mix_bits(candidates + 0x7F4A7C15)) >> 9
    return candidates[
        np.argmax(logits[candidates] / temperature - np.log(-np.log((bits + 0.5) / 2**23)))
    ]


@pytest.mark.parametrize("vocabulary", [1001, 151_001])
def test_tokens_follow_the_definition(target, vocabulary, tmp_path):
    if target.is_emulated and vocabulary > 2000:
        pytest.skip("the emulator is too slow for this vocabulary")
    model = blocks(uniform("Q8_0"), width=32, ffn=32, head_size=8, vocabulary=vocabulary)
    artifact = target.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    for settings in SETTINGS:
        names = ("--temp", "--top-k", "--top-p", "--min-p")
        options = [word for pair in zip(names, settings, strict=True) for word in pair]
        tokens, logits = target.logits(artifact, [5], 12, "--seed", SEED, *options)
        assert tokens == [
            sample_token(row, position, *settings) for position, row in enumerate(logits)
        ], settings


def adjust_logits(logits, request, generated):
    logits = np.array(logits, np.float32)
    for token, bias in request.get("biases", []):
        logits[token] += bias
    history, penalty = request["tokens"] + generated, request.get("repetition_penalty", 1)
    seen = np.unique(history)
    logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    counts = np.bincount(np.array(generated, int), minlength=len(logits))
    logits -= counts * request.get("frequency_penalty", 0)
    logits -= (counts > 0) * request.get("presence_penalty", 0)
    if request.get("filtered"):
        allowed = get_allowed_tokens(history[-1], len(logits))
        logits[np.setdiff1d(range(len(logits)), allowed)] = -1e30
    return logits


PENALTIES = {"repetition_penalty": 1.7, "frequency_penalty": -0.9, "presence_penalty": 0.5}
BIASES = {"biases": [(1000, 3), (5, 2.5), (77, -100)]}


@pytest.mark.parametrize("vocabulary", [1001, 151_001])
@pytest.mark.parametrize("has_filters", [False, True])
def test_processing_follows_the_definition(target, vocabulary, has_filters, tmp_path):
    if target.is_emulated and (vocabulary > 2000 or target.backend == "metal"):
        pytest.skip("the emulator is too slow for this vocabulary, or not in the library")
    model = blocks(uniform("Q8_0"), width=32, ffn=32, head_size=8, vocabulary=vocabulary)
    artifact = target.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    requests = [
        {"tokens": [5, 9, 5], "max_tokens": 7, "sampling": (*settings, SEED)}
        | {"filtered": has_filters and index != 1}
        | fields
        for index, (settings, fields) in enumerate(
            [
                (SETTINGS[0], PENALTIES | BIASES | {"logprobs": 1, "top_logprobs": 20}),
                (SETTINGS[1], PENALTIES),
                (SETTINGS[2], BIASES | {"prompt_logprobs": 1, "top_logprobs": 2}),
                (SETTINGS[5], PENALTIES | {"logprobs": 1}),
            ]
        )
    ]
    # Reading the logits stops a GPU from running ahead.
    batches = [[request | {"logits": 1} for request in requests], requests]
    for request, with_logits, result in zip(
        requests, *run_batches(target, artifact, batches, length=64, sequences=4), strict=True
    ):
        generated = []
        for position, row in enumerate(with_logits["logits"][2:], 2):
            logits = adjust_logits(row, request, generated)
            generated.append(sample_token(logits, position, *request["sampling"][:4]))
        assert with_logits["tokens"] == [9, 5, *generated]
        count = 9 if "prompt_logprobs" in request else 7
        assert result["tokens"] == with_logits["tokens"][-count:]
        if not request.keys() & {"logprobs", "prompt_logprobs"}:
            continue
        rows = log_softmax(np.array(with_logits["logits"][-count:]))
        expected = rows[range(count), result["tokens"]]
        np.testing.assert_allclose(result["logprobs"], expected, atol=1e-4)
        for row, top in zip(rows, result["top_logprobs"], strict=True):
            order = np.argsort(-row, kind="stable")[: request.get("top_logprobs", 0)]
            assert top == [[token, pytest.approx(row[token], abs=1e-4)] for token in order]
