"""The reference agrees with llama.cpp and transformers, and its tolerances detect faults."""

import pytest

from cases import CASES, ENCODINGS, FAMILIES, GEMMA, YARN, create_long_rope_model, small
from generate import random_tokens
from gguf_writer import write_gguf
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory
from oracles import compute_llama_cpp_logits, compute_transformers_logits
from paths import PEER
from reference import Reference, assert_close

TOKENS = random_tokens(70, 100)

# llama.cpp requires rope to cover a head and layers to have equal sizes, has f16 intermediates,
# and ignores Phi-3's window.
UNSUPPORTED_BY_LLAMA_CPP = {
    "partial-rope",
    "uneven-layers",
    "past-f16-F16",
    "past-f16-Q8_0",
    "past-f16-Q4_1",
    "phi3-window",
}


def check_against_llama_cpp(source, llama_cpp_source=None):
    logits = compute_llama_cpp_logits(llama_cpp_source or source, TOKENS[:66], TOKENS[66:])
    reference = Reference(source)
    assert_close(logits, reference.logits(TOKENS), reference.tolerance())


@pytest.mark.parametrize("case", [case for case in CASES if case not in UNSUPPORTED_BY_LLAMA_CPP])
def test_agrees_with_llama_cpp(get_case_source, case, tmp_path):
    if case.startswith("rarer") and not PEER:
        pytest.skip("conda-forge's llama.cpp lacks Q2_0, and RLX_TEST_PEER names no newer one")
    if case == "wide-window" and not PEER:
        pytest.skip("conda-forge's llama.cpp aborts on a model without a full-attention layer")
    equivalent = None
    if case == "gemma3":
        # conda-forge's llama.cpp reads Gemma 3's layer pattern only as a period.
        model = CASES[case]()
        model.metadata["gemma3.attention.sliding_window_pattern"] = GEMMA["interval"]
        equivalent = write_gguf(tmp_path / "m.gguf", model)
    check_against_llama_cpp(get_case_source(case), equivalent)


def test_yarn_attn_factor_agrees_with_llama_cpp(tmp_path):
    model = small(architecture="qwen3", settings=YARN | {"rope.scaling.yarn_attn_factor": 0.878})
    check_against_llama_cpp(write_gguf(tmp_path / "m.gguf", model))


def check_against_transformers(model, tmp_path):
    directory = write_hf_directory(
        tmp_path / "model", build_hf_config(model), build_hf_tensors(model), shards=2
    )
    expected = Reference(write_gguf(tmp_path / "m.gguf", model)).logits(TOKENS)
    assert_close(compute_transformers_logits(directory, TOKENS), expected, 1e-4)


@pytest.mark.parametrize("case", FAMILIES)
def test_agrees_with_transformers(case, tmp_path):
    check_against_transformers(CASES[case](), tmp_path)


@pytest.mark.parametrize("original_context", [len(TOKENS) - 1, len(TOKENS)])
def test_long_rope_threshold_agrees_with_transformers(original_context, tmp_path):
    check_against_transformers(create_long_rope_model(original_context), tmp_path)


def assert_fault_detected(faulty, tokens):
    correct = Reference(faulty.path)
    with pytest.raises(AssertionError, match=r"off by more than|mean error"):
        assert_close(faulty.logits(tokens), correct.logits(tokens), correct.tolerance())


def scale_one_group(weight):
    weight[:, 32:48] *= 2


def swap_two_columns(weight):
    weight[:, [3, 4]] = weight[:, [4, 3]]


def zero_last_rows(weight):
    weight[-8:] = 0


@pytest.mark.parametrize("inject_fault", [scale_one_group, swap_two_columns, zero_last_rows])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_tolerance_detects_a_corrupt_matrix(get_case_source, encoding, inject_fault):
    class FaultyReference(Reference):
        def weight(self, name):
            weight = super().weight(name)
            if name.startswith("blk.") and weight.ndim == 2:
                inject_fault(weight)
            return weight

    assert_fault_detected(FaultyReference(get_case_source(encoding)), TOKENS)


@pytest.mark.parametrize("key", [0, 63, 512])
def test_tolerance_detects_one_masked_key(get_case_source, key):
    class FaultyReference(Reference):
        def visible(self, count):
            visible = super().visible(count)
            visible[513:, key] = False
            return visible

    assert_fault_detected(FaultyReference(get_case_source("long-f16")), random_tokens(600, 100))
