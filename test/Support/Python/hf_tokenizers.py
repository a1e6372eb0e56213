"""Small tokenizer.json files, one for each pipeline that real models use."""

import json

from byte_vocabulary import BYTE_CHARACTERS
from cases import small
from hf_directories import build_hf_config, build_hf_tensors, write_hf_directory

METASPACE = "\u2581"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BOS_FIRST = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
}


def build_tokenizer_json(alphabet, space, **stages):
    """A tokenizer.json whose merges cross the word boundaries of the pre-tokenizers."""
    pairs = [(space, space), ("a", "b"), (space, "a"), (space, "ab"), ("1", "2"), ("12", "3")]
    pairs += [("3", "1"), ("b", "1"), ("'", "s"), ("!", "a"), (space, "1"), ("A", "a")]
    texts = ["<s>", "</s>", "<tool>", *alphabet, *(left + right for left, right in pairs)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": texts[index], "special": index < 2, **flags}
            for index in range(3)
        ],
        "model": {
            "type": "BPE",
            "byte_fallback": space == METASPACE,
            "vocab": {text: index for index, text in enumerate(texts)},
            "merges": pairs,
        },
        **stages,
    }


def build_byte_level(*steps, use_regex=True, **stages):
    last = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    }
    sequence = {"type": "Sequence", "pretokenizers": [*steps, last]}
    return build_tokenizer_json(
        BYTE_CHARACTERS.values(), "\u0120", pre_tokenizer=sequence, **stages
    )


def build_sentencepiece(**stages):
    alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), METASPACE, *"abAs123'!é"]
    return build_tokenizer_json(alphabet, METASPACE, post_processor=BOS_FIRST, **stages)


def build_metaspace(scheme, split):
    step = {"type": "Metaspace", "replacement": METASPACE, "prepend_scheme": scheme, "split": split}
    return build_sentencepiece(pre_tokenizer=step)


def build_split(pattern, behavior, invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


TOKENIZER_FILES = {
    "phi-4": build_byte_level(build_split(LLAMA3_PATTERN, "Removed", invert=True), use_regex=False),
    "removed-gaps": build_byte_level(
        build_split("[ab]+|1", "Removed", invert=True), use_regex=False
    ),
    "removed-matches": build_byte_level(build_split(r"\s+", "Removed"), use_regex=False),
    "gpt-2": build_byte_level(),
    "smollm": build_byte_level({"type": "Digits", "individual_digits": True}),
    "llama-3": build_byte_level(
        build_split(LLAMA3_PATTERN, "Isolated"),
        use_regex=False,
        post_processor=BOS_FIRST,
    ),
    "qwen": build_byte_level(normalizer={"type": "NFC"}),
    "llama-2": build_sentencepiece(
        normalizer={
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": METASPACE},
                {"type": "Replace", "pattern": {"String": " "}, "content": METASPACE},
            ],
        }
    ),
    "gemma": build_sentencepiece(
        normalizer={"type": "Replace", "pattern": {"String": " "}, "content": METASPACE},
        pre_tokenizer={
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    ),
    "metaspace-first": build_metaspace("first", split=False),
    "metaspace-always": build_metaspace("always", split=True),
}


def write_model_directory(tmp_path, files):
    model = small(vocabulary=300, layers=1)
    directory = write_hf_directory(tmp_path / "m", build_hf_config(model), build_hf_tensors(model))
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content if name.endswith(".jinja") else json.dumps(content))
    return directory
