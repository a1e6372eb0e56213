"""Every tokenizer key of a GGUF is applied, harmless or rejected by name."""

import json
import re

import gguf
import pytest

from byte_vocabulary import (
    CONTROL,
    NORMAL,
    PIECES,
    USER_DEFINED,
    build_vocabulary_metadata,
    decode_tokens,
    encode_token_text,
)
from cases import small
from gguf_writer import Model, write_gguf
from paths import get_llama_cpp_path
from rlxc import expect_rlxc_error, get_default_target, inspect, run_rlxc

CHARACTER_TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "\u2581", "ab", "\u2581a"]


@pytest.fixture
def tokenize(tmp_path):
    def tokenize_text(keys, text, *flags, run=run_rlxc):
        """`keys` are below "tokenizer.ggml.", and override the byte-level vocabulary's."""
        metadata = build_vocabulary_metadata("")
        metadata |= {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        output = run(
            "tokenize", write_gguf(tmp_path / "v.gguf", Model(metadata)), *flags, text=text
        )
        return json.loads(output) if run is run_rlxc else output

    return tokenize_text


def build_character_keys(model, **keys):
    types = [2, CONTROL, CONTROL, *[NORMAL] * 5]
    vocabulary = {"tokens": CHARACTER_TOKENS, "token_type": types, "unknown_token_id": 0}
    return vocabulary | {"model": model, "merges": ["a b", "\u2581 a"]} | keys


def test_gemma4_always_adds_bos(tokenize):
    assert tokenize(build_character_keys("gemma4", add_bos_token=False), "ab") == [1, 6]


@pytest.mark.parametrize(
    ("keys", "text", "expected"),
    [
        ({"normalizer.nfc": True}, "e\u0301", "é"),
        ({"normalizer.nfc": False}, "e\u0301", "e\u0301"),
        ({"normalizer.lowercase": True}, "AÉ", "aé"),
        ({"pre": "raon"}, "e\u0301", "é"),
        ({"pre": "nemotron-3.5-embed"}, "[\u200ca\u200c<\u200c", "[a\u200c<"),
    ],
)
def test_normalizer(tokenize, keys, text, expected):
    assert decode_tokens(tokenize(keys, text)) == expected


@pytest.mark.parametrize(
    ("model", "keys", "text", "expected"),
    [
        ("llama", {}, "b</s>b", "▁ b </s> ▁ b"),
        ("llama", {"metaspace.prepend_scheme": "first"}, "b</s>b", "▁ b </s> b"),
        ("llama", {"metaspace.prepend_scheme": "never"}, "b", "b"),
        ("gpt2", {"pre": "sarvam-moe"}, "a a", "a ▁a"),
        ("gpt2", {"pre": "mmbert"}, "a", "▁a"),
        ("gpt2", {"pre": "soprano"}, "AB \n é", "ab ▁ <unk>"),
        ("whitespace", {"pre": "whitespace"}, "a \nab", "a ab"),
    ],
)
def test_character_level_bpe(tokenize, model, keys, text, expected):
    tokens = tokenize(build_character_keys(model, **keys), text, "--special")
    assert " ".join(CHARACTER_TOKENS[token] for token in tokens) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("novelty", 1),
        ("normalizer.strip_accents", True),
        ("remove_extra_whitespaces", True),
        ("dna_auto_tags", True),
        ("precompiled_charsmap", [1]),
    ],
)
def test_unsupported_key_is_rejected_by_name(tokenize, key, value):
    assert f"'tokenizer.ggml.{key}'" in tokenize({key: value}, "a", run=expect_rlxc_error)


def test_gguf_py_keys_with_neutral_values_are_accepted(tmp_path):
    metadata = build_vocabulary_metadata("")
    values = {
        "_id": 2,
        "_count": 1,
        "scores": [0.0] * len(PIECES),
        "_tokens": [2],
        "scheme": "never",
    }
    for name, key in vars(gguf.Keys.Tokenizer).items():
        if name.isupper() and key not in metadata and not re.search("charsmap|tts_", key):
            metadata[key] = next((v for end, v in values.items() if key.endswith(end)), False)
    path = write_gguf(tmp_path / "v.gguf", Model(metadata))
    assert decode_tokens(json.loads(run_rlxc("tokenize", path, text="a~~"))) == "a~~"


def test_only_control_and_declared_tokens_stop_generation(tmp_path):
    stop_tokens = [
        ("<|file_sep|>", CONTROL),
        ("<|fim_pad|>", CONTROL),
        ("<|tool_response>", USER_DEFINED),
        ("<end_of_turn>", NORMAL),
        ("<declared>", NORMAL),
        ("<listed>", NORMAL),
    ]
    other_tokens = [("</s>", USER_DEFINED), ("<eos>", NORMAL), ("<|fim_prefix|>", CONTROL)]
    tokens, first = stop_tokens + other_tokens, len(PIECES)
    model = small(vocabulary=first + len(tokens), layers=1)
    model.metadata |= build_vocabulary_metadata("{{ messages }}<end_of_turn>", extra_tokens=tokens)
    model.metadata["tokenizer.ggml.fim_rep_token_id"] = first + 4
    model.metadata["tokenizer.ggml.eos_token_ids"] = [2, first + 5]
    artifact = get_default_target().bake(write_gguf(tmp_path / "m.gguf", model), tmp_path / "m.rlx")
    assert inspect(artifact)["tokenizer"]["stop_tokens"] == [2, *range(first, first + 6)]


# The words of each text are those of llama.cpp's patterns for the pre-tokenizer.
WORDS = {
    "bloom": "a1| b|,| c|.",
    "viking": "a|1|2| b",
    "chameleon": "IMGIMGABZ|a|  |1|2|!",
    "bilge": "a|'sb| |123|4",
    "ufakzeka": "a|'sb|1|2",
    "seed-coder": "a|!|\n",
    "laguna": "a|!|\n\n| b",
    "k2-horizon": "a\u200cb|123|4",
    "jais-2": "a|    | ",
    "minicpm5": "a|123|4",
    "tekken-num3": "a|Bc|1|234|567",
    "tiny_aya": "12|345| a",
    "kimi-k2": "a|日本|Bc's",
    "youtu": "a|日本|한|1|2",
    "spark2_5": "!a|?|\n|\n|1|2",
    "flint": "a|Bc|日本|123|4",
    "afmoe": "1|234|เ|a",
    "superbpe": "a b|1|234",
    "zonos3": "a b, c|?!|123|4",
    "exaone-moe": "a b c|1|!\n|\n",
    "raon": "a b| 日本|1|234",
}


@pytest.mark.parametrize("name", WORDS)
def test_pre_tokenizer_splits(tokenize, name):
    """Every substring is a token with its merges, so each word becomes one token."""
    text = WORDS[name].replace("|", "")
    symbols = encode_token_text(text.encode())
    spans = [symbols[i:j] for j in range(len(symbols) + 1) for i in range(j - 1)]
    spans = sorted(set(spans), key=lambda span: (len(span), span))
    metadata = build_vocabulary_metadata("", extra_tokens=[(span, NORMAL) for span in spans])
    keys = {key: metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type")}
    keys["merges"] = [f"{span[:i]} {span[i:]}" for span in spans for i in range(1, len(span))]
    actual = [keys["tokens"][token] for token in tokenize(keys | {"pre": name}, text)]
    assert actual == [encode_token_text(word.encode()) for word in WORDS[name].split("|")]


def test_every_llama_cpp_pre_tokenizer_is_supported(tokenize):
    source = get_llama_cpp_path("src/llama-vocab.cpp").read_text()
    names = set(re.findall(r'tokenizer_pre == "(.*?)"', source))
    assert len(names) > 90
    for name in names:
        tokenize({}, "a", "--pre-tokenizer", name)
