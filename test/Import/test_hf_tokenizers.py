"""A directory's tokenizer.json gives the ids that Hugging Face's own library does."""

import json
import random

import pytest
from tokenizers import Tokenizer

from chat_templates import render_with_jinja2
from hf_tokenizers import TOKENIZER_FILES, build_byte_level, write_model_directory
from rlxc import expect_rlxc_error, get_default_target, inspect, run_rlxc

PIECES = [
    "a",
    "b",
    "ab",
    "A",
    " ",
    "  ",
    "\n",
    "1",
    "12",
    "123",
    "'s",
    "!",
    "é",
    "e\u0301",
    "\u0323",
    "\u0338",
    "\u212b",
    "\u1100\u1161",
    "\u11a7",
    "\u11a8",
    "日",
    "<tool>",
    "<s>",
]


@pytest.mark.parametrize("kind", TOKENIZER_FILES)
def test_ids_match_tokenizers(tmp_path, kind):
    directory = write_model_directory(tmp_path, {"tokenizer.json": TOKENIZER_FILES[kind]})
    artifact = get_default_target().bake(directory, tmp_path / "m.rlx")
    oracle = Tokenizer.from_file(str(directory / "tokenizer.json")).compile()
    for first in PIECES[:-1]:
        text = first + "".join(random.Random(first).choices(PIECES, k=200))
        ids = json.loads(run_rlxc("tokenize", artifact, "--special", text=text))
        assert ids == list(oracle.encode(text).ids), text


def test_control_token_without_embedding_is_dropped(tmp_path):
    description = TOKENIZER_FILES["gemma"]
    image = description["added_tokens"][0] | {"id": 300, "content": "<image>"}
    files = {
        "tokenizer.json": description | {"added_tokens": [*description["added_tokens"], image]}
    }
    report = inspect(
        get_default_target().bake(write_model_directory(tmp_path, files), tmp_path / "m.rlx")
    )
    assert report["tokenizer"]["tokens"] == 300


def test_config_files_add_stop_tokens_sampling_and_template(tmp_path):
    config = {
        "bos_token": "<s>",
        "eos_token": {"content": "</s>"},
        "add_bos_token": True,
        "chat_template": [{"name": "default", "template": "{{ messages[0].content }}"}],
    }
    files = {
        "tokenizer.json": TOKENIZER_FILES["gpt-2"],
        "tokenizer_config.json": config,
        "generation_config.json": {"eos_token_id": [2, 7], "top_p": 0.5},
    }
    report = inspect(
        get_default_target().bake(write_model_directory(tmp_path, files), tmp_path / "m.rlx")
    )
    assert report["tokenizer"]["stop_tokens"] == [1, 2, 7]
    assert report["tokenizer"]["adds_bos"]
    assert report["tokenizer"]["has_chat_template"]
    assert report["model"]["sampling"]["top_p"] == 0.5


@pytest.fixture
def run_tokenizer(tmp_path):
    def bake_and_tokenize(files, text, *flags):
        artifact = get_default_target().bake(
            write_model_directory(tmp_path, files), tmp_path / "m.rlx"
        )
        return json.loads(run_rlxc("tokenize", artifact, *flags, text=text))

    return bake_and_tokenize


@pytest.mark.parametrize("fuse_unk", [False, True])
def test_unknown_characters_without_byte_fallback(run_tokenizer, fuse_unk):
    description = TOKENIZER_FILES["gemma"]
    model = description["model"] | {
        "byte_fallback": False,
        "unk_token": "</s>",
        "fuse_unk": fuse_unk,
    }
    description = description | {"model": model}
    expected = Tokenizer.from_str(json.dumps(description)).compile().encode("a日本b").ids
    assert run_tokenizer({"tokenizer.json": description}, "a日本b") == list(expected)


def test_template_and_tokens_from_other_files(run_tokenizer):
    """A processor saves chat_template.json, and old tokenizer.json files lack added tokens."""
    config = {
        "added_tokens_decoder": {"299": {"content": "<new>", "special": True}},
        "chat_control_tokens": ["<tool>"],
    }
    files = {
        "tokenizer.json": TOKENIZER_FILES["gpt-2"],
        "tokenizer_config.json": config,
        "special_tokens_map.json": {"eos_token": {"content": "</s>"}},
        "chat_template.json": {"chat_template": "<new>{{ messages[0] }}{{ eos_token }}"},
    }
    first, *text, last = run_tokenizer(files, '{"messages": ["<tool>"]}', "--chat")
    assert (first, len(text), last) == (299, len("<tool>"), 1)


@pytest.mark.parametrize("has_own_files", [False, True])
def test_tool_use_template_renders_conversations_with_tools(tmp_path, has_own_files):
    templates = {"default": "\n {% set a = 1 %}a \n\n", "tool_use": "{{ tools[0] }}b\n  "}
    files = add_config(chat_template=[{"name": k, "template": v} for k, v in templates.items()])
    if has_own_files:
        files = add_config() | {
            "chat_template.jinja": templates["default"],
            "additional_chat_templates/tool_use.jinja": templates["tool_use"],
        }
    artifact = get_default_target().bake(write_model_directory(tmp_path, files), tmp_path / "m.rlx")
    for name, tools in [("default", None), ("tool_use", ["c"])]:
        conversation = {"messages": [], "tools": tools}
        text = render_with_jinja2(templates[name], conversation)
        expected = run_rlxc("tokenize", artifact, "--no-bos", text=text)
        assert run_rlxc("tokenize", artifact, "--chat", text=json.dumps(conversation)) == expected


def add_config(**config):
    return {"tokenizer.json": TOKENIZER_FILES["gpt-2"], "tokenizer_config.json": config}


def add_model_fields(**fields):
    return {
        "tokenizer.json": TOKENIZER_FILES["gpt-2"]
        | {"model": TOKENIZER_FILES["gpt-2"]["model"] | fields}
    }


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokenizer.json": build_byte_level(normalizer={"type": "Lowercase"})}, "Lowercase"),
        ({"tokenizer.json": build_byte_level({"type": "Whitespace"})}, "Whitespace"),
        ({"tokenizer.json": {"model": {"type": "Unigram"}}}, "Unigram"),
        ({"tokenizer.json": build_byte_level(decoder={"type": "WordPiece"})}, "WordPiece"),
        ({"tokenizer.json": build_byte_level(novelty=1)}, "'novelty'"),
        (add_model_fields(novelty=1), "'novelty'"),
        (add_model_fields(dropout=0.1), "dropout"),
        (add_config(novelty=1), "'novelty'"),
        (add_config(do_lower_case=True), "'do_lower_case'"),
        (add_config(add_prefix_space=True), "'add_prefix_space'"),
        ({"tokenizer.model": ""}, "no tokenizer.json"),
    ],
)
def test_unsupported_field_is_rejected(tmp_path, files, cause):
    assert cause in expect_rlxc_error(
        "bake", write_model_directory(tmp_path, files), "-o", tmp_path / "m.rlx"
    )
