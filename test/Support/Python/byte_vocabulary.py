"""A byte-level vocabulary with one merge, whose tokens decode to exactly the encoded text."""

CONTROL_TOKENS = ["<unk>", "<s>", "</s>", "<|user|>"]
BOS, EOS, USER = 1, 2, 3
PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
OTHER_BYTES = [byte for byte in range(256) if byte not in PRINTABLE_BYTES]
# The character that stands for each byte in a token's text.
BYTE_CHARACTERS = {byte: chr(byte) for byte in PRINTABLE_BYTES} | {
    byte: chr(256 + index) for index, byte in enumerate(OTHER_BYTES)
}
TOKENS = [*CONTROL_TOKENS, *BYTE_CHARACTERS.values(), "~~"]
PIECES = [*map(str.encode, CONTROL_TOKENS), *(bytes([byte]) for byte in BYTE_CHARACTERS), b"~~"]
SIMPLE_TEMPLATE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}>"
)
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4


def encode_token_text(piece):
    return "".join(BYTE_CHARACTERS[byte] for byte in piece)


def decode_tokens(tokens):
    return b"".join(PIECES[token] for token in tokens).decode()


def build_vocabulary_metadata(template, bos=False, extra_tokens=()):
    """The GGUF keys. `extra_tokens` has (text, type) pairs, whose ids start at len(TOKENS)."""
    typed_tokens = [(text, CONTROL if text in CONTROL_TOKENS else NORMAL) for text in TOKENS]
    texts, types = zip(*typed_tokens, *extra_tokens, strict=True)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": list(texts),
        "tokenizer.ggml.merges": ["~ ~"],
        "tokenizer.ggml.token_type": list(types),
        "tokenizer.ggml.bos_token_id": BOS,
        "tokenizer.ggml.eos_token_id": EOS,
        "tokenizer.ggml.add_bos_token": bos,
        "tokenizer.chat_template": template,
    }
