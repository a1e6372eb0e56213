"""Writes GGUF files with NumPy alone, straight from the arrays that hold the bytes."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# A NumPy type's index here is its number in GGUF. 8 is a string and 9 an array.
VALUE_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "b1", "", "", "u8", "i8", "f8"]
STRING, ARRAY = 8, 9


@dataclass
class Tensor:
    type: int
    shape: tuple[int, ...]
    """Outermost first."""
    chunks: list[Bytes]


@dataclass
class Model:
    metadata: dict[str, Any]
    """An int is written as a u32, a float as an f32, and a NumPy scalar as it is."""
    tensors: dict[str, Tensor] = field(default_factory=dict)


def encode_value(value: Any) -> tuple[int, bytes]:
    """The value's type and bytes."""
    if isinstance(value, str):
        text = value.encode()
        return STRING, struct.pack("<Q", len(text)) + text
    if isinstance(value, list):
        elements = [encode_value(element) for element in value]
        head = struct.pack("<IQ", elements[0][0], len(elements))
        return ARRAY, head + b"".join(data for _, data in elements)
    scalar = np.array(value, {int: "u4", float: "f4"}.get(type(value)))
    return VALUE_TYPES.index(scalar.dtype.str[1:]), scalar.tobytes()


def write_gguf(path: Path, model: Model) -> Path:
    alignment = int(model.metadata.get("general.alignment", 32))
    header = [b"GGUF", struct.pack("<IQQ", 3, len(model.tensors), len(model.metadata))]
    for key, value in model.metadata.items():
        kind, data = encode_value(value)
        header += [encode_value(key)[1], struct.pack("<I", kind), data]
    offset = 0
    for name, tensor in model.tensors.items():
        rank = len(tensor.shape)
        fields = struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.type, offset)
        header += [encode_value(name)[1], fields]
        offset += sum(chunk.size for chunk in tensor.chunks)
        offset += -offset % alignment
    with path.open("wb") as file:
        file.writelines(header)
        for tensor in model.tensors.values():
            file.write(bytes(-file.tell() % alignment))
            file.writelines(chunk.data for chunk in tensor.chunks)
        file.write(bytes(-file.tell() % alignment))
    return path
