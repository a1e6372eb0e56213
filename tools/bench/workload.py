"""What the benchmark measures, and the work per token of each measurement."""

from dataclasses import dataclass
from math import prod

from generate import Shape
from gguf_writer import Model, Tensor


@dataclass(frozen=True)
class Column:
    """Tokens a second over `prompt` or `count` tokens, or else seconds to the first token."""

    title: str
    prompt: int = 0
    count: int = 0
    depth: int = 0
    batch: int = 1

    @property
    def is_start(self) -> bool:
        return not self.prompt and not self.count


def parse_column(text: str, device: str) -> Column:
    """Reads KIND[:SIZE], such as prefill:33."""
    prompt, count = (512, 128) if device == "cuda" else (256, 32)
    default_sizes = {"decode": count, "depth": 4096, "prefill": prompt, "batch": 16, "start": 0}
    kind, _, digits = text.partition(":")
    if kind not in default_sizes or (
        digits and not (default_sizes[kind] and digits.isdecimal() and int(digits))
    ):
        raise ValueError(f"'{text}' is not KIND[:SIZE]; kinds: {', '.join(default_sizes)}")
    size = int(digits or default_sizes[kind])
    return {
        "decode": Column(f"Decode {size}", count=size),
        "depth": Column(f"Decode at depth {size}", count=count, depth=size),
        "prefill": Column(f"Prefill {size}", prompt=size),
        "batch": Column(f"{size} sequences", count=count, batch=size),
        "start": Column("Start to first token"),
    }[kind]


SMALL_ROWS = ["qwen3-0.6b:Q8_0", "llama-1b:Q4_K_M", "llama-1b:Q8_0"]
DEFAULT_ROWS = {
    "cuda": [
        *SMALL_ROWS,
        "llama-1b:F16",
        "llama-8b:TQ2_0",
        "llama-8b:Q4_K_M",
        "llama-8b:Q8_0",
        "qwen3-30b-a3b:Q4_K_M",
    ],
    "cpu": [*SMALL_ROWS, "llama-1b:TQ2_0"],
}
DEFAULT_COLUMNS = {
    "cuda": ["decode", "depth", "prefill", "batch", "start"],
    "cpu": ["decode", "prefill", "start"],
}

# The prompt and the context of a start, and of the comparison of logits.
START_PROMPT = 32
START_CONTEXT = 4096


def compute_work_per_token(shape: Shape, model: Model, column: Column) -> dict[str, float]:
    """The minimum work per token: bytes read in decode, operations in prefill."""

    def get_read_fraction(tensor: Tensor, tokens: int) -> float:
        """The fraction of its bytes that `tokens` tokens read, if they select random experts."""
        is_experts = shape.experts and len(tensor.shape) == 3
        return 1 - (1 - shape.experts_used / shape.experts) ** tokens if is_experts else 1

    if column.is_start:
        return {}
    if column.prompt:
        matrices = (data for name, data in model.tensors.items() if name.startswith("blk."))
        matmul_weight_count = sum(
            prod(data.shape) * get_read_fraction(data, 1) for data in matrices if data.shape[1:]
        )
        mean_key_count = column.depth + (column.prompt + 1) / 2
        attention = 2 * shape.layers * shape.heads * shape.head_size * mean_key_count
        head = shape.vocabulary * shape.width / column.prompt
        return {"flops": 2 * (matmul_weight_count + attention + head)}
    weights = sum(
        chunk.size * get_read_fraction(tensor, column.batch)
        for name, tensor in model.tensors.items()
        for chunk in tensor.chunks
        if shape.tied or name != "token_embd.weight"
    )
    mean_key_count = column.depth + (column.count + 1) / 2
    cache = 2 * 2 * shape.layers * shape.kv_heads * shape.head_size * mean_key_count
    return {"bytes": weights / column.batch + cache}
