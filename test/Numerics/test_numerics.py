"""Every target against the reference, through prefill and decode."""

import functools

import numpy as np
import pytest

from cases import FAMILIES, LONG, MIXTURES, SHAPES
from generate import random_tokens
from paths import shared
from reference import Reference, assert_close
from rlxc import list_targets

# Keeps a continuation from repeating one token.
HIGH_TEMPERATURE = ("--temp", 4, "--seed", 1)


@pytest.fixture
def check_logits(target, get_case_source, get_case_artifact):
    load_reference = functools.cache(Reference)

    def compare(case, length, count):
        reference = load_reference(get_case_source(case))
        prompt = random_tokens(length, reference.setting("vocab_size"))
        tokens, logits = target.logits(
            get_case_artifact(case, target), prompt, count, *HIGH_TEMPERATURE
        )
        assert len(tokens) == count
        assert_close(logits, reference.logits(prompt + tokens[:-1]), reference.tolerance())

    return compare


def test_a_default_artifact_has_every_target():
    names = {str(target) for target in list_targets()}
    assert names >= {"cpu:x86-64-v3", "cuda:sm_80", "cuda:sm_90a", "metal:apple7"}


@pytest.mark.parametrize("case", FAMILIES)
def test_architecture(check_logits, case):
    check_logits(case, 70, 5)


@pytest.mark.parametrize("case", SHAPES | MIXTURES)
def test_shape_and_encoding(check_logits, case):
    # Each length selects different kernels.
    for length in (2, 7, 13, 33, 70):
        check_logits(case, length, 3)


@pytest.mark.parametrize("case", LONG)
def test_prompt_lengths(check_logits, case):
    for length in (1, 2, 7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 200, 513, 600):
        check_logits(case, length, 2)


@pytest.mark.parametrize("case", LONG)
def test_decode_across_pages(check_logits, case):
    check_logits(case, 1, 140)


@pytest.mark.parametrize("case", ["long-f16", "llama3-scaling", "head-128", "head-256"])
def test_decode_at_long_positions(check_logits, target, case):
    check_logits(case, 1020 if target.is_emulated else 4090, 10)


@pytest.mark.parametrize("length", [1, 7, 70, 600])
def test_greedy_tokens_without_logits(target, get_case_source, get_case_artifact, length):
    """Here the head sees only the last position, and sampling stays on the device."""
    reference = Reference(get_case_source("long-f16"))
    prompt = random_tokens(length, reference.setting("vocab_size"))
    tokens = target.generate(get_case_artifact("long-f16", target), prompt, 24, "--temp", 0)
    rows = reference.logits(prompt + tokens[:-1])[length - 1 :]
    shortfall = rows.max(1) - rows[np.arange(24), tokens]
    assert shortfall.max() <= reference.tolerance() * rows.std()


@pytest.mark.parametrize("case", ["Q4_K_M", "head-80"])
def test_runs_are_deterministic(target, get_case_artifact, case):
    for length in (7, 70):
        arguments = (
            get_case_artifact(case, target),
            random_tokens(length, 100),
            4,
            *HIGH_TEMPERATURE,
        )
        np.testing.assert_equal(target.logits(*arguments), target.logits(*arguments, reverse=True))


def test_stories260k_matches_published_text(target, tmp_path):
    artifact = target.bake(shared("data/models/stories260K.gguf"), tmp_path / "stories.rlx")
    text = target.run(artifact, "--tokens", 1, "-n", 200, "--temp", 0)
    assert text.strip() == shared("data/models/stories260K.greedy200.txt").read_text().strip()
