"""Random weights in each encoding, with a mean of 0 and a chosen deviation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gguf_writer import Bytes, Tensor

Random = np.random.Generator
# Takes a block count and a deviation, and returns one block per row.
MakeBlocks = Callable[[Random, int, float], Bytes]

# A larger tensor cycles through a pool of this many blocks. It is prime and above any
# vocabulary's size, so no two rows are the same.
POOL_BLOCK_COUNT = 262_147


@dataclass(frozen=True)
class Encoding:
    type: int
    block_size: int
    make: MakeBlocks
    is_float: bool = False


def sample_normal(random: Random, block_count: int, deviation: float) -> NDArray[np.float32]:
    return random.standard_normal((block_count, 32), np.float32) * np.float32(deviation)


def make_f32_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    return sample_normal(random, block_count, deviation).view(np.uint8)


def make_f16_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    return sample_normal(random, block_count, deviation).astype(np.float16).view(np.uint8)


def make_bf16_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    return (
        sample_normal(random, block_count, deviation).view(np.uint16)[:, 1::2].copy().view(np.uint8)
    )


def sample_block_scales(random: Random, block_count: int, size: float) -> NDArray[np.float64]:
    """A column of either sign, whose root mean square is about `size`."""
    return np.copysign(
        random.uniform(0.4, 1.5, (block_count, 1)) * size, random.normal(size=(block_count, 1))
    )


def to_f16_bytes(values: NDArray[np.float64]) -> Bytes:
    return values.astype(np.float16).view(np.uint8)


def make_block_generator(
    size: int, unit_deviation: float, scale_offset: int = 0, minimum: float = 0
) -> MakeBlocks:
    """Blocks of `size` random bytes, except for an f16 block scale d at byte `scale_offset`.

    `unit_deviation` is the values' deviation when d is 1. With a `minimum`, a second scale
    of about that many times d follows.
    """

    def make(random: Random, block_count: int, deviation: float) -> Bytes:
        data = random.integers(0, 256, (block_count, size), np.uint8)
        d = sample_block_scales(random, block_count, deviation / unit_deviation)
        data[:, scale_offset : scale_offset + 2] = to_f16_bytes(d)
        if minimum:
            data[:, scale_offset + 2 : scale_offset + 4] = to_f16_bytes(
                d * minimum * random.uniform(0.8, 1.2, d.shape)
            )
        return data

    return make


def sample_ternary(random: Random, block_count: int, deviation: float) -> tuple[Bytes, Bytes]:
    """256 values from 0 to 2 and a scale for each block."""
    quantized = random.integers(0, 3, (block_count, 256), np.uint8)
    return quantized, to_f16_bytes(
        sample_block_scales(random, block_count, deviation / math.sqrt(2 / 3))
    )


def pack_pairs(quantized: Bytes) -> Bytes:
    """Four 2-bit values along the last axis become a byte."""
    packed = (
        quantized[..., 0] | quantized[..., 1] << 2 | quantized[..., 2] << 4 | quantized[..., 3] << 6
    )
    return packed.astype(np.uint8)


def make_tq2_0_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    quantized, d = sample_ternary(random, block_count, deviation)
    packed = pack_pairs(quantized.reshape(block_count, 2, 4, 32).swapaxes(2, 3))
    return np.hstack([packed.reshape(block_count, 64), d])


def make_q2_0_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    """The same weights as TQ2_0's for a seed, each 256 as four blocks of 64."""
    quantized, d = sample_ternary(random, block_count, deviation)
    packed = pack_pairs(quantized.reshape(block_count, 4, 16, 4))
    return np.concatenate([d[:, None].repeat(4, 1), packed], 2).reshape(block_count, -1)


def make_tq1_0_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    """The same weights as TQ2_0's for a seed, as fractions with up to five digits."""
    quantized, d = sample_ternary(random, block_count, deviation)
    parts = []
    for group, digits in zip(np.hsplit(quantized, [160, 240]), (5, 5, 4), strict=True):
        number = 3 ** np.arange(4, 4 - digits, -1) @ group.reshape(block_count, digits, -1)
        parts.append(((number * 256 + 242) // 243).astype(np.uint8))
    return np.hstack([*parts, d])


def make_mxfp4_blocks(random: Random, block_count: int, deviation: float) -> Bytes:
    data = random.integers(0, 256, (block_count, 17), np.uint8)
    data[:, :1] = np.round(
        128 + np.log2(np.abs(sample_block_scales(random, block_count, deviation / 5.9)))
    )
    return data


ENCODINGS = {
    "F32": Encoding(0, 32, make_f32_blocks, is_float=True),
    "F16": Encoding(1, 32, make_f16_blocks, is_float=True),
    "BF16": Encoding(30, 32, make_bf16_blocks, is_float=True),
    "Q8_0": Encoding(8, 32, make_block_generator(34, 74)),
    "Q4_0": Encoding(2, 32, make_block_generator(18, 4.6)),
    "Q4_K": Encoding(12, 256, make_block_generator(144, 260, minimum=7.5)),
    "Q5_K": Encoding(13, 256, make_block_generator(176, 530, minimum=15.5)),
    "Q6_K": Encoding(14, 256, make_block_generator(210, 1370, scale_offset=208)),
    "TQ2_0": Encoding(35, 256, make_tq2_0_blocks),
    "Q2_0": Encoding(42, 256, make_q2_0_blocks),
    "Q4_1": Encoding(3, 32, make_block_generator(20, 4.7, minimum=-7.5)),
    "Q5_0": Encoding(6, 32, make_block_generator(22, 9.2)),
    "Q5_1": Encoding(7, 32, make_block_generator(24, 9.4, minimum=-15.5)),
    "Q2_K": Encoding(10, 256, make_block_generator(84, 14, scale_offset=80, minimum=1.5)),
    "Q3_K": Encoding(11, 256, make_block_generator(110, 43, scale_offset=108)),
    "IQ4_NL": Encoding(20, 32, make_block_generator(18, 67)),
    "IQ4_XS": Encoding(23, 256, make_block_generator(136, 1240)),
    "MXFP4": Encoding(39, 32, make_mxfp4_blocks),
    "TQ1_0": Encoding(34, 256, make_tq1_0_blocks),
    "Q1_0": Encoding(41, 128, make_block_generator(18, 1)),
}


def f32_tensor(values: ArrayLike) -> Tensor:
    array = np.ascontiguousarray(values, np.float32)
    return Tensor(ENCODINGS["F32"].type, array.shape, [array.reshape(-1).view(np.uint8)])


class RandomWeights:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.pools: dict[tuple[str, float], Bytes] = {}

    def matrix(self, name: str, rows: int, columns: int, deviation: float) -> Tensor:
        """A matrix in the encoding `name`."""
        encoding = ENCODINGS[name]
        block_count = -(-rows * columns // encoding.block_size)
        if block_count <= POOL_BLOCK_COUNT // 16:
            pool, start = encoding.make(self.random, block_count, deviation), 0
        else:
            if (name, deviation) not in self.pools:
                self.pools[name, deviation] = encoding.make(
                    self.random, POOL_BLOCK_COUNT, deviation
                )
            pool = self.pools[name, deviation]
            start = int(self.random.integers(POOL_BLOCK_COUNT))
        remaining_bytes = rows * columns * pool.shape[1] // encoding.block_size
        chunks = []
        while remaining_bytes:
            chunks.append(pool[start:].reshape(-1)[:remaining_bytes])
            remaining_bytes, start = remaining_bytes - chunks[-1].size, 0
        return Tensor(encoding.type, (rows, columns), chunks)
