"""The C API, through ctypes."""

import ctypes
import operator
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, Structure, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

NO_BOS, SPECIAL = 1, 2
RECEIPTS, HOST = 1, 2
SPECULATION_MODES = ("auto", "off", "ngram")
EVENT_TOKEN, EVENT_LAST_TOKEN, EVENT_STOP_TOKEN, EVENT_PROMPT_TOKEN = range(4)
GRAMMAR_JSON_SCHEMA, GRAMMAR_REGEX, GRAMMAR_EBNF = range(2, 5)


class Error(Exception):
    """Invalid input or a failed run. `file` and `hint` are empty if they do not apply."""

    file = ""
    hint = ""


class UnavailableError(Error):
    """This machine has no such device, or none that runs the artifact."""


class ContextFullError(Error):
    """The tokens do not fit the context."""


class String(Structure):
    _fields_ = (("data", POINTER(ctypes.c_char)), ("size", c_size_t))

    @classmethod
    def from_text(cls, text: str | bytes) -> "String":
        data = text.encode() if isinstance(text, str) else text
        return cls(ctypes.create_string_buffer(data), len(data))

    def __bytes__(self) -> bytes:
        # Unlike `string_at`, a slice may pass 2 GiB.
        return bytes(self.data[: self.size])

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")


class Sampling(Structure):
    _fields_ = (
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("seed", ctypes.c_uint64),
    )


class Target(Structure):
    _fields_ = (("backend", String), ("variant", String))


class Tensor(Structure):
    _fields_ = (
        ("name", String),
        ("type", String),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("bytes", c_size_t),
    )


class ArtifactInfo(Structure):
    _fields_ = (
        ("name", String),
        ("architecture", String),
        ("vocabulary", c_int32),
        ("trained_context", c_int32),
        ("sampling", Sampling),
        ("has_tokenizer", c_int32),
        ("chat_template", String),
        ("targets", POINTER(Target)),
        ("target_count", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("input_count", c_size_t),
        ("params", POINTER(Tensor)),
        ("param_count", c_size_t),
        ("outputs", POINTER(Tensor)),
        ("output_count", c_size_t),
    )


Write = ctypes.CFUNCTYPE(None, c_void_p, String)


class Sink(Structure):
    _fields_ = (("write", Write), ("user", c_void_p))


Log = ctypes.CFUNCTYPE(None, c_void_p, c_int32, String)


class ModelOptions(Structure):
    _fields_ = (
        ("device", String),
        ("variant", String),
        ("threads", c_int32),
        ("no_graphs", c_int32),
        ("log", Log),
        ("user", c_void_p),
    )


class ModelInfo(Structure):
    _fields_ = (("target", Target), ("device_name", String))


class ContextOptions(Structure):
    _fields_ = (
        ("length", c_int32),
        ("sequences", c_int32),
        ("cache_tokens", c_int64),
        ("all_logits", c_int32),
        ("profile", c_void_p),
        ("user", c_void_p),
    )


class GraphGauge(Structure):
    _fields_ = (
        *((name, c_int32) for name in ("live", "failed", "gave_up", "ineligible", "total")),
        ("captures", c_int64),
        ("failures", c_int64),
        ("last_error", String),
    )


class EngineOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("length", c_int32),
        ("sequences", c_int32),
        ("cache_tokens", c_int64),
        ("max_cache_tokens", c_int64),
        *((name, c_int32) for name in ("max_sequences", "no_prefix_cache", "speculate")),
        ("all_logits", c_int32),
        ("profile", c_void_p),
        ("user", c_void_p),
    )


class EngineStatistics(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("length", c_int32),
        ("sequences", c_int32),
        *((f"{prefix}cache_tokens", c_int64) for prefix in ("", "used_", "evictable_")),
        ("running", c_int32),
        ("waiting", c_int32),
        *((name, c_int64) for name in ("steps", "preemptions")),
        *((f"{prefix}draft_tokens", c_int64) for prefix in ("", "accepted_")),
        ("graphs", GraphGauge),
    )


class TokenScore(Structure):
    _fields_ = (("token", c_int32), ("score", c_float))


class TokenFilter(Structure):
    _fields_ = tuple((name, c_void_p) for name in ("fill_mask", "accept", "free", "user"))


class Request(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("max_tokens", c_int32),
        ("ignore_stop_tokens", c_int32),
        ("sampling", POINTER(Sampling)),
        ("biases", POINTER(TokenScore)),
        ("bias_count", c_size_t),
        *((f"{name}_penalty", c_float) for name in ("repetition", "frequency", "presence")),
        ("filter", TokenFilter),
        *((name, c_int32) for name in ("logprobs", "top_logprobs", "prompt_logprobs")),
        ("cache_namespace", String),
        ("logits", c_int32),
    )


class GrammarOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int32),
        ("source", String),
        ("tools", String),
        ("tool_choice", c_int32),
        ("no_parallel_calls", c_int32),
        ("chat_prompt", POINTER(c_int32)),
        ("chat_prompt_count", c_size_t),
    )


class Event(Structure):
    _fields_ = (
        ("kind", c_int32),
        ("token", c_int32),
        ("logprob", c_float),
        ("top_logprobs", POINTER(TokenScore)),
        ("top_logprob_count", c_size_t),
        ("time", ctypes.c_double),
        ("logits", POINTER(c_float)),
    )


library = ctypes.CDLL(str(Path(__file__).with_name("librlx.so")))


def _declare_function(name: str, result: Any, *parameters: Any) -> Any:
    function = getattr(library, f"rlx_{name}")
    function.restype = result
    function.argtypes = parameters
    return function


def _raise_on_error(error: int | None, *_: Any) -> None:
    if error:
        error_type = {2: UnavailableError, 3: ContextFullError}.get(
            library.rlx_error_status(error), Error
        )
        exception = error_type(str(library.rlx_error_message(error)))
        exception.file = os.fsdecode(bytes(library.rlx_error_file(error)))
        exception.hint = str(library.rlx_error_hint(error))
        library.rlx_error_free(error)
        raise exception


def declare_fallible_functions(**parameter_types: tuple[Any, ...]) -> None:
    for name, parameters in parameter_types.items():
        _declare_function(name, c_void_p, *parameters).errcheck = _raise_on_error


_declare_function("error_status", c_int32, c_void_p)
for _field in ("message", "file", "hint"):
    _declare_function(f"error_{_field}", String, c_void_p)
_declare_function("artifact_repetition_penalty", c_float, c_void_p)
_declare_function("artifact_describe", POINTER(ArtifactInfo), c_void_p)
_declare_function("model_describe", POINTER(ModelInfo), c_void_p)
_declare_function("engine_get_statistics", None, c_void_p, POINTER(EngineStatistics))
_declare_function("runner_times_prepared", c_int64, c_void_p)
for _kind in (
    "error",
    "artifact",
    "decoder",
    "model",
    "engine",
    "generation",
    "runner",
    "grammar",
    "grammar_compiler",
):
    _declare_function(f"{_kind}_free", None, c_void_p)

declare_fallible_functions(
    artifact_open=(String, POINTER(c_void_p)),
    vocabulary_open=(String, String, POINTER(c_void_p)),
    artifact_report=(c_void_p, c_uint32, c_int32, Sink),
    artifact_source=(c_void_p, String, String, String, Sink),
    artifact_weight=(c_void_p, String, Sink),
    artifact_verify=(c_void_p, c_void_p, c_void_p),
    artifact_diff=(c_void_p, c_void_p, Sink),
    tokenize=(c_void_p, String, c_uint32, c_void_p, c_size_t, POINTER(c_size_t)),
    tokenize_chat=(c_void_p, String, c_void_p, c_size_t, POINTER(c_size_t)),
    decoder_create=(c_void_p, c_uint32, POINTER(c_void_p)),
    decoder_push=(c_void_p, c_int32, POINTER(String)),
    decoder_flush=(c_void_p, POINTER(String)),
    model_load=(c_void_p, POINTER(ModelOptions), POINTER(c_void_p)),
    engine_create=(c_void_p, POINTER(EngineOptions), POINTER(c_void_p)),
    engine_submit=(c_void_p, POINTER(Request), c_size_t, POINTER(c_void_p)),
    generation_wait=(c_void_p, c_size_t, ctypes.c_double),
    generation_read=(c_void_p, POINTER(POINTER(Event)), POINTER(c_size_t)),
    grammar_compiler_create=(c_void_p, POINTER(c_void_p)),
    grammar_compile=(c_void_p, POINTER(GrammarOptions), POINTER(c_void_p)),
    grammar_create_filter=(c_void_p, POINTER(TokenFilter)),
    runner_create=(c_void_p, POINTER(ContextOptions), POINTER(c_void_p)),
    runner_set=(c_void_p, POINTER(Tensor), c_void_p),
    runner_run=(c_void_p,),
    runner_read=(c_void_p, String, c_void_p, c_size_t),
)


class Handle:
    """Owns the object from `create(*arguments, &handle)`, and keeps `arguments` alive with it."""

    def __init__(self, create: Any, free: Any, *arguments: Any) -> None:
        self._as_parameter_ = pointer = c_void_p()
        create(*arguments, pointer)
        finalizer = weakref.finalize(self, lambda _: free(pointer), arguments)
        # A daemon thread may still be using it.
        finalizer.atexit = False


def call_with_callbacks(call: Callable[[], Result]) -> Result:
    """Runs `call` off the main thread, where ctypes would swallow a KeyboardInterrupt that is
    raised inside a callback."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call).result()


def check_range(name: str, value: int, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    """ctypes would wrap a value that is out of range."""
    if not minimum <= operator.index(value) <= maximum:
        raise Error(f"{name} must be from {minimum} to {maximum}, not {value}")
    return operator.index(value)


def open_artifact(path: str | os.PathLike[str]) -> Handle:
    return Handle(
        library.rlx_artifact_open, library.rlx_artifact_free, String.from_text(os.fsencode(path))
    )
