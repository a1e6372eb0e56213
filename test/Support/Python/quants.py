"""gguf-py's reader and dequantisation, with the two encodings that its release lacks."""

import enum

import gguf
import numpy as np

Type = enum.IntEnum("Type", {"Q2_0": 42} | dict(gguf.GGMLQuantizationType.__members__))
gguf.gguf_reader.GGMLQuantizationType = Type
gguf.GGML_QUANT_SIZES[Type.Q2_0] = (64, 18)

# A block is an f16 scale and 16 bytes of indices into these levels, lowest bits first.
LEVELS = {Type.Q1_0: [-1, 1], Type.Q2_0: [-1, 0, 1, 2]}


def dequantise(data, kind):
    """Rows of bytes, or of floats, as f64."""
    if kind not in LEVELS:
        return gguf.dequantize(data, gguf.GGMLQuantizationType(kind)).astype(np.float64)
    levels, blocks = np.array(LEVELS[kind], np.float64), data.reshape(-1, 18)
    indices = blocks[:, 2:, None] >> np.arange(0, 8, len(levels) // 2) & len(levels) - 1
    scales = blocks[:, :2].copy().view(np.float16)
    return (levels[indices] * scales[..., None]).reshape(*data.shape[:-1], -1)
