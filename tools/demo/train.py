"""Trains austen-1m.gguf, the Llama model that the demo uses when the hub is unavailable.

The text is Jane Austen's six novels (public domain), as Julia Silge packaged them from Project
Gutenberg in janeaustenr (MIT).
On Debian, from the repository's root, after `tools/dev test`:

    apt-get download r-cran-janeaustenr && dpkg-deb --extract r-cran-janeaustenr_*.deb build/austen
    build/oracles/bin/python -m pip install gguf
    build/oracles/bin/python tools/demo/train.py \\
        build/austen/usr/lib/R/site-library/janeaustenr/data/Rdata.rdb -o tools/demo/austen-1m.gguf
"""

import argparse
import json
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch.nn import functional

VOCABULARY_SIZE = 1536
HIDDEN_SIZE = 128
FFN_SIZE = 352
LAYER_COUNT = 4
HEAD_COUNT = 4
KV_HEAD_COUNT = 2
HEAD_SIZE = HIDDEN_SIZE // HEAD_COUNT
CONTEXT_LENGTH = 256
ROPE_BASE = 10000.0
NORM_EPSILON = 1e-5
BATCH_SIZE = 16
CONTROL_TOKENS = ["<s>", "</s>"]
BOS, EOS = 0, 1

# By GGUF tensor name.
Weights = dict[str, torch.Tensor]


def read_novels(database: bytes) -> Iterator[str]:
    """An R lazy-load database is a sequence of sizes, each followed by a zlib stream.

    Here each stream is a character vector in R's XDR serialisation, with one line per element.
    """
    while database:
        stream = zlib.decompressobj()
        data = stream.decompress(database[4:])
        database = stream.unused_data
        # Version 3 adds the name of an encoding to the header.
        version, _, _, name_length = struct.unpack_from(">4i", data, 2)
        offset = 14 if version == 2 else 18 + name_length
        _, line_count = struct.unpack_from(">2i", data, offset)
        offset += 8
        lines = []
        for _ in range(line_count):
            _, length = struct.unpack_from(">2i", data, offset)
            lines.append(data[offset + 8 : offset + 8 + length].decode(errors="ignore"))
            offset += 8 + length
        yield "\n".join(lines)


def split_paragraphs(novel: str) -> list[str]:
    """Unwraps the lines, and removes the headings and the underscores that mark italics."""
    paragraphs = (" ".join(text.replace("_", "").split()) for text in re.split(r"\n\s*\n", novel))
    return [text + "\n" for text in paragraphs if re.search(r"[a-z].*[.?!\"'-]$", text)]


def train_tokenizer(paragraphs: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=CONTROL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(paragraphs, trainer)
    return tokenizer


def initialize_weights() -> Weights:
    kv_size = KV_HEAD_COUNT * HEAD_SIZE
    layer_shapes = {
        "attn_norm": [HIDDEN_SIZE],
        "attn_q": [HIDDEN_SIZE, HIDDEN_SIZE],
        "attn_k": [kv_size, HIDDEN_SIZE],
        "attn_v": [kv_size, HIDDEN_SIZE],
        "attn_output": [HIDDEN_SIZE, HIDDEN_SIZE],
        "ffn_norm": [HIDDEN_SIZE],
        "ffn_gate": [FFN_SIZE, HIDDEN_SIZE],
        "ffn_up": [FFN_SIZE, HIDDEN_SIZE],
        "ffn_down": [HIDDEN_SIZE, FFN_SIZE],
    }
    shapes = {"token_embd": [VOCABULARY_SIZE, HIDDEN_SIZE], "output_norm": [HIDDEN_SIZE]}
    for layer in range(LAYER_COUNT):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes.items()}
    return {
        name: (torch.randn(shape) * 0.03 if len(shape) == 2 else torch.ones(shape)).requires_grad_()
        for name, shape in shapes.items()
    }


def apply_rope(heads: torch.Tensor) -> torch.Tensor:
    """Rotates adjacent pairs, as GGUF's llama architecture does."""
    frequencies = ROPE_BASE ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    angles = torch.arange(heads.shape[-2])[:, None] * frequencies
    pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(-2)


def compute_logits(weights: Weights, tokens: torch.Tensor) -> torch.Tensor:
    def normalize(hidden: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(hidden, [HIDDEN_SIZE], weights[name], NORM_EPSILON)

    def project(hidden: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(hidden, weights[name])

    hidden = functional.embedding(tokens, weights["token_embd"])
    for block in (f"blk.{layer}." for layer in range(LAYER_COUNT)):
        normalized = normalize(hidden, block + "attn_norm")
        query, key, value = (
            project(normalized, f"{block}attn_{role}")
            .unflatten(-1, (-1, HEAD_SIZE))
            .transpose(1, 2)
            for role in "qkv"
        )
        # PyTorch's CPU attention is faster in f32 than in bf16.
        with torch.autocast("cpu", enabled=False):
            attended = functional.scaled_dot_product_attention(
                apply_rope(query), apply_rope(key), value.float(), is_causal=True, enable_gqa=True
            )
        hidden = hidden + project(attended.transpose(1, 2).flatten(2), block + "attn_output")
        normalized = normalize(hidden, block + "ffn_norm")
        gate = functional.silu(project(normalized, block + "ffn_gate"))
        hidden = hidden + project(gate * project(normalized, block + "ffn_up"), block + "ffn_down")
    return project(normalize(hidden, "output_norm"), "token_embd")


def train_weights(paragraphs: list[list[int]], step_count: int) -> Weights:
    """Each training sequence is BOS, then the text from the start of a random paragraph."""
    corpus = torch.tensor([token for paragraph in paragraphs for token in paragraph])
    starts = torch.tensor([0, *map(len, paragraphs)]).cumsum(0)
    starts = starts[starts + CONTEXT_LENGTH <= len(corpus)]
    weights = initialize_weights()
    is_matrix = {name: name.startswith("blk") and "norm" not in name for name in weights}
    optimizers = [
        torch.optim.Muon([weights[name] for name in weights if is_matrix[name]], lr=0.015),
        torch.optim.AdamW([weights[name] for name in weights if not is_matrix[name]], lr=0.006),
    ]
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 30, 1, 2 * (1 - step / step_count))
        )
        for optimizer in optimizers
    ]
    for step in range(1, step_count + 1):
        offsets = starts[torch.randint(len(starts), [BATCH_SIZE])]
        targets = corpus[offsets[:, None] + torch.arange(CONTEXT_LENGTH)]
        with torch.autocast("cpu", torch.bfloat16):
            logits = compute_logits(weights, functional.pad(targets[:, :-1], (1, 0), value=BOS))
        loss = functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())
        loss.backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        if step % 100 == 0 or step == step_count:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return weights


def write_model(path: Path, weights: Weights, tokenizer: Tokenizer) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("austen-1m")
    writer.add_description("Trained on Jane Austen's novels by rlxc's tools/demo/train.py")
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(HIDDEN_SIZE)
    writer.add_feed_forward_length(FFN_SIZE)
    writer.add_block_count(LAYER_COUNT)
    writer.add_head_count(HEAD_COUNT)
    writer.add_head_count_kv(KV_HEAD_COUNT)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)

    bpe = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in CONTROL_TOKENS else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_add_bos_token(True)

    for name, weight in weights.items():
        stored = weight.half() if weight.ndim == 2 else weight
        writer.add_tensor(f"{name}.weight", stored.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("database", type=Path, help="janeaustenr's Rdata.rdb")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1600)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    novels = read_novels(arguments.database.read_bytes())
    paragraphs = [text for novel in novels for text in split_paragraphs(novel)]
    tokenizer = train_tokenizer(paragraphs)
    encoded = [encoding.ids for encoding in tokenizer.encode_batch(paragraphs)]
    print(f"{sum(map(len, encoded))} tokens in {len(encoded)} paragraphs", flush=True)
    write_model(arguments.output, train_weights(encoded, arguments.steps), tokenizer)


if __name__ == "__main__":
    main()
