"""The engine with compiled kernels: prefix hits, padding, speculation and isolation."""

import numpy as np
import pytest

from cases import create_long_rope_model, floats, small
from drive_engine import run_batches
from gguf_writer import write_gguf
from reference import Reference, log_softmax


@pytest.fixture
def library_target(backend):
    if backend.backend == "metal" and backend.is_emulated:
        pytest.skip("the library has no emulated Metal")
    return backend


def create_tokens(count, seed):
    return np.random.default_rng(seed).integers(8, 100, count).tolist()


def create_requests(prompts, count):
    return [
        {"tokens": prompt, "max_tokens": count, "logprobs": 1, "sampling": (2, 0, 1, 0, seed)}
        for seed, prompt in enumerate(prompts)
    ]


def assert_logprobs_match(source, requests, results):
    reference = Reference(source)
    for request, result in zip(requests, results, strict=True):
        tokens = result["tokens"]
        rows = log_softmax(reference.logits(request["tokens"] + tokens[:-1]))[-len(tokens) :]
        assert len(tokens) == request["max_tokens"]
        np.testing.assert_allclose(result["logprobs"], rows[range(len(tokens)), tokens], atol=0.02)


@pytest.mark.parametrize("case", ["llama", "gemma3", "qwen35"])
def test_prefix_hits_match_the_reference(library_target, case, get_case_source, get_case_artifact):
    """The first request's last page ends while a GPU runs ahead."""
    artifact, system = get_case_artifact(case, library_target), create_tokens(90, 0)
    first = create_requests([system + create_tokens(32, 1)], 10)
    (results,) = run_batches(library_target, artifact, [first], length=256)
    next_turn = first[0]["tokens"] + results[0]["tokens"] + [9]
    second = create_requests([next_turn, [*system, 9], [*system, 10, 11]], 3)
    _, results = run_batches(library_target, artifact, [first, second], length=256)
    assert [result["cached_tokens"] for result in results] == [128, 64, 64]
    assert_logprobs_match(get_case_source(case), second, results)


@pytest.mark.parametrize("case", ["gemma3", "qwen35"])
def test_padded_batches_match_the_reference(
    library_target, case, get_case_source, get_case_artifact
):
    """CUDA pads 18 rows to 20. Two requests then start a second page."""
    lengths = [61, 61] + [1, 2] * 8
    requests = create_requests([create_tokens(n, seed) for seed, n in enumerate(lengths)], 3)
    requests[0]["max_tokens"] = requests[1]["max_tokens"] = 7
    artifact = get_case_artifact(case, library_target)
    (results,) = run_batches(library_target, artifact, [requests], length=128, cache_tokens=20 * 64)
    assert_logprobs_match(get_case_source(case), requests, results)


@pytest.mark.parametrize("case", ["llama", "gemma3", "qwen35"])
def test_speculation_gives_the_tokens_of_plain_decoding(library_target, case, get_case_artifact):
    """The biases leave three tokens, so that matches are common and some drafts are wrong."""
    requests = [
        request | {"biases": [(5, 33), (6, 30), (7, 30)]}
        for request in create_requests([[5, 6, 5], [5] * 50], 24)
    ]
    artifact = get_case_artifact(case, library_target)
    off, ngram = (
        run_batches(library_target, artifact, [requests], length=128, speculate=mode)[0]
        for mode in (1, 2)
    )
    assert [result["tokens"] for result in ngram] == [result["tokens"] for result in off]
    np.testing.assert_allclose(ngram[0]["logprobs"], off[0]["logprobs"], atol=0.02)
    assert 0 < ngram[-1]["accepted_draft_tokens"] < ngram[-1]["draft_tokens"]
    assert off[-1]["draft_tokens"] == 0


def test_many_decode_rows_split_their_long_contexts(
    library_target, get_case_source, get_case_artifact
):
    """On CUDA, rows on both sides of the 32nd get further blocks, beside a prompt."""
    artifact, system = get_case_artifact("long-f16", library_target), create_tokens(576, 0)
    prompts = [[*system, index] if index % 11 == 0 else [index] for index in range(35)]
    batches = [create_requests([[*system, 9]], 1), create_requests([*prompts, [8] * 40], 2)]
    _, results = run_batches(library_target, artifact, batches, length=640)
    assert_logprobs_match(get_case_source("long-f16"), batches[1], results)


def test_long_rope_switches_factors_during_generation(library_target, tmp_path):
    source = write_gguf(tmp_path / "m.gguf", create_long_rope_model(original_context=70))
    artifact = library_target.bake(source, tmp_path / "m.rlx")
    prompt = create_tokens(68, 0)
    ((result,),) = run_batches(library_target, artifact, [create_requests([prompt], 6)], length=128)
    for index, token in enumerate(result["tokens"]):
        row = log_softmax(Reference(source).logits(prompt + result["tokens"][:index]))[-1]
        assert result["logprobs"][index] == pytest.approx(row[token], abs=0.02)


def test_nan_fails_only_its_own_request(library_target, tmp_path):
    """The last batch reuses the pages that held NaN."""
    model = small()
    floats(model, "token_embd.weight")[7] = np.nan
    source = write_gguf(tmp_path / "m.gguf", model)
    healthy = create_requests([[1, 2], [3]], 4)
    (faulty,) = create_requests([[7] * 70], 4)
    artifact = library_target.bake(source, tmp_path / "m.rlx")
    (*during, failed), after = run_batches(
        library_target, artifact, [[*healthy, faulty], healthy * 2], length=128, cache_tokens=256
    )
    assert "not finite" in failed["error"]
    assert_logprobs_match(source, healthy * 3, during + after)
