"""Mixtures of experts: every route, and every way in which files hold them."""

import functools

import numpy as np
import pytest

from cases import small
from generate import random_tokens
from gguf_writer import Model, write_gguf
from moe_cases import MOE_CASES, convert_expert_tensors, write_moe_directory
from oracles import compute_llama_cpp_logits, compute_transformers_logits
from reference import Reference, assert_close
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc

TOKENS = random_tokens(70, 100)


@pytest.fixture(scope="module")
def get_case_source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("experts")
    return functools.cache(lambda case: write_gguf(directory / f"{case}.gguf", MOE_CASES[case]()))


def assert_agrees(logits, source, tokens, tolerance=None):
    reference = Reference(source)
    tolerance = tolerance or reference.tolerance()
    expected = reference.logits(tokens)
    clear = reference.margins > 2 * tolerance
    assert clear.mean() >= 0.5
    assert_close(logits[clear], expected[clear], tolerance)


def check(target, artifact, source, length):
    prompt = random_tokens(length, 100)
    tokens, logits = target.logits(artifact, prompt, 6, "--temp", 4, "--seed", 1)
    assert_agrees(logits, source, prompt + tokens[:-1])


@pytest.mark.parametrize("case", MOE_CASES)
def test_prefill_and_decode(target, get_case_source, case, tmp_path):
    artifact = target.bake(get_case_source(case), tmp_path / "m.rlx")
    for length in (2, 13, 70, *[600] * (case == "mixtral")):
        check(target, artifact, get_case_source(case), length)
    # Without logits, the last layer's experts see only the last token.
    (token,) = target.generate(artifact, TOKENS, 1, "--temp", 0)
    reference = Reference(get_case_source(case))
    last = reference.logits(TOKENS)[-1]
    assert last.max() - last[token] <= reference.tolerance() * last.std()


@pytest.mark.parametrize(
    ("route", "grouped_from"), [("expert.threshold=20", 21), ("expert.large_tiles=false", 3)]
)
def test_the_policy_is_obeyed(backend, get_case_source, route, grouped_from, tmp_path):
    artifact = backend.bake(get_case_source("Q4_K_M"), tmp_path / "m.rlx", "--route", route)
    for receipt in inspect(artifact, "--routes")["receipts"]:
        if "expert.threshold" in receipt["reason"]:
            # With one layer, the experts see only the rows that want logits.
            tokens = receipt["bounds"].get("outputs", np.inf)
            assert ("past" in receipt["reason"]) == (tokens >= grouped_from)
    for length in (grouped_from - 1, 150):
        check(backend, artifact, get_case_source("Q4_K_M"), length)


def test_experts_are_packed_like_other_weights(get_case_source, tmp_path):
    target = get_default_target()
    artifact = target.bake(get_case_source("qwen3moe"), tmp_path / "m.rlx", "--opt", "size")
    weights = [each for each in inspect(artifact)["weights"] if "_exps" in each["name"]]
    assert [weight["encoding"] for weight in weights] == ["gguf_q8_0"] * 3
    assert_agrees(target.logits(artifact, TOKENS, 0)[1], get_case_source("qwen3moe"), TOKENS, 0.04)


@pytest.mark.parametrize("form", ["apart", "merged"])
@pytest.mark.parametrize("case", ["mixtral", "qwen3moe", "among-all", "Q4_K_M"])
def test_other_spellings(get_case_source, case, form, tmp_path):
    def names(role, number=None):
        return f"blk.0.ffn_{role}{'_exps' if number is None else f'.{number}'}.weight"

    if case == "Q4_K_M":
        model = MOE_CASES[case]()
        experts = convert_expert_tensors(model, form, names)
        source = write_gguf(tmp_path / "m.gguf", Model(model.metadata, model.tensors | experts))
    else:
        source = write_moe_directory(tmp_path / "m", case, form)
    target = get_default_target()
    _, logits = target.logits(target.bake(source, tmp_path / "m.rlx"), TOKENS, 0)
    assert_agrees(logits, get_case_source(case), TOKENS)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"experts_used": 5}, "is 5, but the maximum is min("),
        ({"ffn": 40}, "multiple of 16"),
        ({"settings": {"expert_gating_func": 2}}, "softmax"),
        ({"settings": {"expert_weights_scale": 2.5}}, "expert_weights_scale"),
    ],
)
def test_refusals(changes, cause, tmp_path):
    model = small(**{"experts": 4, "experts_used": 2} | changes)
    assert cause in expect_rlxc_error(
        "bake", write_gguf(tmp_path / "m.gguf", model), "-o", tmp_path / "m.rlx"
    )


def test_scores_that_are_no_numbers_stay_within_the_experts(backend, tmp_path):
    model = MOE_CASES["mixtral"]()
    model.tensors["blk.0.ffn_gate_inp.weight"].chunks[0][:] = 255
    artifact = backend.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    options = ["--device", backend.backend, "--tokens", ",".join(map(str, TOKENS))]
    result = invoke_rlxc("run", artifact, *options, **backend.emulator(artifact))
    assert result.returncode == 1
    assert b"not finite" in result.stderr


@pytest.mark.parametrize("case", ["mixtral", "qwen3moe", "Q4_K_M", "mixed"])
def test_the_reference_agrees_with_llama_cpp(get_case_source, case):
    logits = compute_llama_cpp_logits(get_case_source(case), TOKENS[:66], TOKENS[66:])
    assert_agrees(logits, get_case_source(case), TOKENS)


@pytest.mark.parametrize("case", ["mixtral", "qwen3moe", "among-all"])
def test_the_reference_agrees_with_transformers(get_case_source, case, tmp_path):
    directory = write_moe_directory(tmp_path / "m", case, "apart")
    logits = compute_transformers_logits(directory, TOKENS)
    assert_agrees(logits, get_case_source(case), TOKENS, 1e-4)
