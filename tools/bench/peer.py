"""llama.cpp, through the C API of its libllama.so."""

import ctypes
import sys
import time
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int8, c_int32, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]

# Both kinds of parameters are passed by value and gain fields with most releases. Only
# their first fields are named here; the rest keep the defaults that the library wrote.
REMAINING_FIELDS = ("rest", ctypes.c_uint64 * 128)


class ModelParameters(ctypes.Structure):
    _fields_ = (("devices", POINTER(c_void_p)), REMAINING_FIELDS)


class ContextParameters(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("n_ctx", "n_batch", "n_ubatch", "n_seq_max")),
        REMAINING_FIELDS,
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embd", c_void_p),
        ("pos", POINTER(c_int32)),
        ("n_seq_id", POINTER(c_int32)),
        ("seq_id", POINTER(POINTER(c_int32))),
        ("logits", POINTER(c_int8)),
    )


Logger = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
LOG_ERROR = 4
GPU_DEVICE = 1

# The result's type, then the arguments'.
SIGNATURES: dict[str, list[Any]] = {
    "ggml_backend_dev_by_type": [c_void_p, c_int32],
    "ggml_backend_load_all_from_path": [None, c_char_p],
    "llama_backend_init": [None],
    "llama_batch_free": [None, Batch],
    "llama_batch_init": [Batch, c_int32, c_int32, c_int32],
    "llama_context_default_params": [ContextParameters],
    "llama_decode": [c_int32, c_void_p, Batch],
    "llama_free": [None, c_void_p],
    "llama_get_logits": [POINTER(c_float), c_void_p],
    "llama_get_memory": [c_void_p, c_void_p],
    "llama_init_from_model": [c_void_p, c_void_p, ContextParameters],
    "llama_log_set": [None, Logger, c_void_p],
    "llama_memory_seq_rm": [c_bool, c_void_p, c_int32, c_int32, c_int32],
    "llama_model_default_params": [ModelParameters],
    "llama_model_free": [None, c_void_p],
    "llama_model_get_vocab": [c_void_p, c_void_p],
    "llama_model_load_from_file": [c_void_p, c_char_p, ModelParameters],
    "llama_set_n_threads": [None, c_void_p, c_int32, c_int32],
    "llama_synchronize": [None, c_void_p],
    "llama_vocab_n_tokens": [c_int32, c_void_p],
}


@Logger  # type: ignore[untyped-decorator]
def log_errors(level: int, text: bytes, _: int) -> None:
    if level == LOG_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


class Peer:
    """A model that llama.cpp has loaded, wholly on `device`: "cpu" or "cuda"."""

    def __init__(self, directory: Path, model: Path, device: str, threads: int) -> None:
        self.api = api = ctypes.CDLL(str(directory.resolve() / "libllama.so"))
        for name, (result, *arguments) in SIGNATURES.items():
            getattr(api, name).restype = result
            getattr(api, name).argtypes = arguments
        api.llama_log_set(log_errors, None)
        api.ggml_backend_load_all_from_path(bytes(directory))
        api.llama_backend_init()
        gpu = api.ggml_backend_dev_by_type(GPU_DEVICE) if device == "cuda" else None
        if device == "cuda" and not gpu:
            raise RuntimeError(f"{directory}: this llama.cpp finds no GPU; name a CUDA build")
        self.devices = (c_void_p * 2)(gpu, None)
        parameters = api.llama_model_default_params()
        parameters.devices = self.devices
        self.model = api.llama_model_load_from_file(bytes(model), parameters)
        if not self.model:
            raise RuntimeError(f"{model}: llama.cpp cannot load it")
        self.vocabulary: int = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self.model))
        self.threads = threads

    def close(self) -> None:
        self.api.llama_model_free(self.model)

    def logits(self, prompt: Sequence[int], continuation: Sequence[int] = ()) -> Logits:
        """A row for each token: the prompt's in one batch, the others' one at a time."""
        with Context(self, len(prompt) + len(continuation)) as context:
            context.prefill(prompt, all_logits=True)
            rows = [context.logits(len(prompt))]
            for position, token in enumerate(continuation, len(prompt)):
                context.decode([token], position)
                rows.append(context.logits(1))
        return np.concatenate(rows)


class Context:
    """A context of `length` tokens in each of `sequences`."""

    def __init__(self, peer: Peer, length: int, sequences: int = 1) -> None:
        self.api, self.vocabulary, self.sequences = peer.api, peer.vocabulary, sequences
        parameters = self.api.llama_context_default_params()
        parameters.n_ctx = -(-length // 256) * 256 * sequences
        parameters.n_batch = max(parameters.n_batch, length)
        parameters.n_seq_max = sequences
        self.handle = self.api.llama_init_from_model(peer.model, parameters)
        if not self.handle:
            raise RuntimeError(f"llama.cpp cannot make a context of {length} tokens")
        self.api.llama_set_n_threads(self.handle, peer.threads, peer.threads)
        self.batch = self.api.llama_batch_init(max(length, sequences), 0, 1)

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *_: object) -> None:
        self.api.llama_batch_free(self.batch)
        self.api.llama_free(self.handle)

    def step(self, rows: Sequence[tuple[int, int, int, bool]]) -> float:
        """Runs (token, sequence, position, wants logits) rows.

        Returns the seconds until the logits were on the host.
        """
        batch = self.batch
        batch.n_tokens = len(rows)
        for index, (token, sequence, position, needs_logits) in enumerate(rows):
            batch.token[index], batch.pos[index] = token, position
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
            batch.logits[index] = needs_logits
        start_time = time.perf_counter()
        if status := self.api.llama_decode(self.handle, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self.api.llama_synchronize(self.handle)
        return time.perf_counter() - start_time

    def prefill(self, tokens: Sequence[int], all_logits: bool = False) -> float:
        last = len(tokens) - 1
        return self.step(
            [
                (token, 0, position, all_logits or position == last)
                for position, token in enumerate(tokens)
            ]
        )

    def decode(self, tokens: Sequence[int], position: int) -> float:
        """Adds a token to each sequence."""
        return self.step(
            [(token, sequence, position, True) for sequence, token in enumerate(tokens)]
        )

    def truncate(self, length: int) -> bool:
        """False if the model has a recurrent state that cannot be truncated to `length`."""
        memory = self.api.llama_get_memory(self.handle)
        sequence_ids = range(self.sequences)
        return all(
            self.api.llama_memory_seq_rm(memory, sequence, length, -1) for sequence in sequence_ids
        )

    def logits(self, rows: int) -> Logits:
        pointer = self.api.llama_get_logits(self.handle)
        return np.ctypeslib.as_array(pointer, (rows, self.vocabulary)).copy()
