"""Under dense.batch_invariant, logits have the same bits in any step."""

import numpy as np
import pytest

from drive_engine import run_batches
from generate import random_tokens
from rlxc import get_default_target

INVARIANT = ("--route", "dense.batch_invariant=true")


@pytest.fixture
def variant(target):
    if target.backend == "cpu" and target != get_default_target():
        pytest.skip("a CPU is invariant by default, which test_cpu.py checks on every variant")
    return target


@pytest.mark.parametrize("case", ["long-q8_0", "qwen35moe", "gemma4-sharing"])
def test_decode_and_prefill_are_bit_identical(variant, case, get_case_source, tmp_path):
    """The two prompts run in different programs, and the longer crosses a block of keys."""
    artifact = variant.bake(get_case_source(case), tmp_path / "m.rlx", *INVARIANT)
    prompt = random_tokens(123, 100)
    tokens, decoded = variant.logits(artifact, prompt, 9, "--temp", 4, "--seed", 1)
    np.testing.assert_array_equal(variant.logits(artifact, prompt + tokens[:-1], 0)[1], decoded)
    np.testing.assert_array_equal(variant.logits(artifact, prompt[:21], 0)[1], decoded[:21])


@pytest.mark.parametrize("case", ["long-q8_0", "qwen35moe"])
def test_prefix_hits_in_a_batch_are_bit_identical(variant, case, get_case_source, tmp_path):
    if variant.backend == "metal" and variant.is_emulated:
        pytest.skip("the library has no emulated Metal")
    artifact = variant.bake(get_case_source(case), tmp_path / "m.rlx", *INVARIANT)
    request = {"tokens": random_tokens(82, 100), "max_tokens": 3, "logprobs": 1, "top_logprobs": 5}
    others = [{"tokens": [index], "max_tokens": 3} for index in range(66)]
    (alone,), (batched, *_) = run_batches(
        variant, artifact, [[request], [request, *others]], length=128, max_sequences=67
    )
    assert (alone["cached_tokens"], batched["cached_tokens"]) == (0, 64)
    assert [len(scores) for scores in alone["top_logprobs"]] == [5, 5, 5]
    assert batched["top_logprobs"] == alone["top_logprobs"]
