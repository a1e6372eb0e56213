"""Traits of published files that broke other loaders, beyond those of test_import.py."""

import json
import re

import numpy as np
import pytest

from cases import blocks, floats, small
from generate import MIXES
from gguf_writer import Model, Tensor, write_gguf
from rlxc import expect_rlxc_error, get_default_target, inspect, invoke_rlxc, run_rlxc

PIECES = [
    "<unk>",
    "<s>",
    "</s>",
    "<start>",
    "<stop>",
    "<pause>",
    "<end_of_turn>",
    "[tool]",
    "<|tool_response>",
]
PIECES += ["▁", "a", "b", "ab", "<", ">", "s", "t", "r", "[", "]", "o", "l"]
TYPES = [2, 3, 3, 3, 3, 3, 3, 4, 4] + [1] * 13


def get_ids(*pieces):
    return [PIECES.index(piece) for piece in pieces]


def create_sentencepiece_keys(**changes):
    keys = {"model": "llama", "tokens": PIECES, "token_type": TYPES, "add_space_prefix": False}
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | changes).items()}


@pytest.fixture
def tokenize(tmp_path):
    def run(text, *options, **changes):
        path = write_gguf(tmp_path / "v.gguf", Model(create_sentencepiece_keys(**changes)))
        return json.loads(run_rlxc("tokenize", path, *options, text=text))

    return run


@pytest.fixture
def bake_with_metadata(tmp_path):
    """Returns the artifact, and the standard error of `bake`."""

    def run(metadata):
        model, artifact = small(layers=1), tmp_path / "m.rlx"
        model.metadata |= metadata
        source = write_gguf(tmp_path / "m.gguf", model)
        result = invoke_rlxc("bake", source, "-o", artifact, "--target", get_default_target())
        assert result.returncode == 0, result.stderr
        return artifact, result.stderr.decode()

    return run


@pytest.mark.parametrize("changes", [{}, {"pre": "default"}])
def test_sentencepiece_needs_no_pre_tokenizer(tokenize, changes):
    assert tokenize("ab a", **changes) == get_ids("<s>", "ab", "▁", "a")


def test_add_bos_token_false(tokenize):
    assert tokenize("ab", add_bos_token=False) == get_ids("ab")
    assert tokenize("<s>ab", "--special", add_bos_token=False) == get_ids("<s>", "ab")


def test_token_id_of_uint32_max_means_none(tokenize):
    assert tokenize("ab", bos_token_id=2**32 - 1, eos_token_id=2**32 - 1) == get_ids("ab")


def test_role_markers_are_single_tokens(tokenize):
    assert tokenize("a<start>[tool]b", "--special") == get_ids("<s>", "a", "<start>", "[tool]", "b")


def test_all_end_tokens_are_stop_tokens(bake_with_metadata):
    artifact, _ = bake_with_metadata(create_sentencepiece_keys(eot_token_id=4, eom_token_id=5))
    stop_tokens = inspect(artifact)["tokenizer"]["stop_tokens"]
    assert stop_tokens == get_ids("</s>", "<stop>", "<pause>", "<end_of_turn>", "<|tool_response>")


def test_valid_template_bakes_without_a_warning(bake_with_metadata):
    template = "{% for m in messages[::-1] if m.role.startswith('u') %}{{ m.content }}{% endfor %}"
    artifact, log = bake_with_metadata(
        create_sentencepiece_keys() | {"tokenizer.chat_template": template}
    )
    assert "warning" not in log
    conversation = json.dumps({"messages": [{"role": "user", "content": text} for text in "ba"]})
    assert json.loads(run_rlxc("tokenize", artifact, "--chat", text=conversation)) == get_ids(
        "<s>", "ab"
    )


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ if .System }}{{ .System }}{{ end }}", "failed"),
        ("{{ messages | frobnicate }}", "frobnicate"),
        ("chatml", "leaves out"),
    ],
)
def test_invalid_template_is_reported_and_not_replaced(bake_with_metadata, template, cause):
    artifact, log = bake_with_metadata(
        create_sentencepiece_keys() | {"tokenizer.chat_template": template}
    )
    assert re.search(f"warning: .*m.gguf.*chat template.*{cause}", log), log
    result = invoke_rlxc("tokenize", artifact, "--chat", text='{"messages": []}')
    assert result.returncode == 1 or cause == "leaves out"
    assert b"im_start" not in result.stdout


def test_file_name_and_file_type_are_ignored(tmp_path):
    model = blocks(MIXES["Q4_K_M"], width=96, ffn=256, head_size=8)
    model.metadata["general.file_type"] = 7
    source = write_gguf(tmp_path / "model-IQ2_XXS.gguf", model)
    weights = inspect(get_default_target().bake(source, tmp_path / "m.rlx"))["weights"]
    encodings = {weight["name"]: weight["encoding"] for weight in weights}
    roles = ["attn_q", "attn_v", "ffn_down"]
    assert [encodings[f"blk.0.{role}.weight"] for role in roles] == [
        "gguf_q5_0",
        "gguf_q8_0",
        "gguf_q6_k",
    ]


def test_q2_0_with_groups_of_128_is_rejected(tmp_path):
    model = small(width=128)
    model.tensors["blk.0.attn_q.weight"] = Tensor(42, (64, 128), [np.zeros(64 * 34, np.uint8)])
    message = expect_rlxc_error(
        "bake", write_gguf(tmp_path / "m.gguf", model), "-o", tmp_path / "m.rlx"
    )
    assert re.search("takes 2304 bytes as Q2_0.*gives it 2176.*fork", message)


def test_error_names_the_bitnet_dialect(tmp_path):
    model = small(architecture="bitnet-b1.58")
    model.tensors["blk.0.attn_q.weight"].type = 36
    message = expect_rlxc_error(
        "bake", write_gguf(tmp_path / "m.gguf", model), "-o", tmp_path / "m.rlx"
    )
    assert re.search("I2_S.*BitNet's dialect.*TQ2_0", message)


@pytest.mark.parametrize("length", [1, 70])
def test_nan_logits_are_an_error(backend, tmp_path, length):
    model = blocks(MIXES["Q4_1"], width=64, ffn=64, head_size=8)
    floats(model, "blk.0.ffn_norm.weight")[3] = np.nan
    artifact = backend.bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    options = ["--tokens", ",".join(["1"] * length), "-n", 2, "--device", backend.backend]
    result = invoke_rlxc("run", artifact, *options, **backend.emulator(artifact))
    assert result.returncode == 1
    assert b"not finite" in result.stderr
