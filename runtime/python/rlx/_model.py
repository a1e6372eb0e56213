import functools
import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import POINTER, c_int32, pointer
from dataclasses import dataclass
from typing import Any, Self, Unpack, overload

import numpy as np
import numpy.typing as npt

from rlx import _api
from rlx._api import ContextFullError, Error, Handle, String, check_range, library
from rlx._engine import Batch, Engine
from rlx._grammar import Constraint, GrammarCompiler, find_constraint
from rlx._stop import StopFilter, parse_stop_strings
from rlx._tokenizer import Decoder, Message, Tokenizer

# Stop strings, or False to ignore end tokens.
Stop = bool | str | Iterable[str] | None

# A program may have other uses for the device's memory, so by default it takes less than a server.
MAX_DEFAULT_SEQUENCE_COUNT = 64
CACHE_TOKENS_PER_SEQUENCE = 1024


def _forward_log(_user: int, level: int, message: String) -> None:
    levels = (logging.DEBUG, logging.INFO, logging.WARNING)
    logging.getLogger("rlx").log(levels[level], "%s", str(message))


_log = _api.Log(_forward_log)


def _open_model(
    path: str | os.PathLike[str], device: str, variant: str, threads: int
) -> tuple[Handle, Handle]:
    """An artifact, and its model on a device."""
    artifact = _api.open_artifact(path)
    options = _api.ModelOptions(
        String.from_text(device),
        String.from_text(variant),
        check_range("threads", threads),
        log=_log,
    )
    return artifact, _api.call_with_callbacks(
        lambda: Handle(library.rlx_model_load, library.rlx_model_free, artifact, options)
    )


class Sampling(Constraint, total=False):
    """Omitted options take the artifact's values, and the default seed is random."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int


@dataclass(frozen=True)
class GraphGauge:
    """How many repeated step shapes replay as CUDA graphs."""

    live: int
    failed: int
    gave_up: int
    ineligible: int
    total: int
    captures: int
    failures: int
    last_error: str


class Model(Tokenizer):
    """An artifact on a device. Threads may share one: their streams run in one batch."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        variant: str = "",
        threads: int = 0,
        context: int = 0,
        sequences: int = 0,
        speculate: str = "auto",
    ) -> None:
        """Runs the artifact's machine code. 0 and "" mean the defaults of `rlx run`."""
        if speculate not in _api.SPECULATION_MODES:
            raise Error(f"speculate must be one of {_api.SPECULATION_MODES}, not {speculate!r}")
        self._artifact, model = _open_model(path, device, variant, threads)
        self._info = library.rlx_artifact_describe(self._artifact).contents
        loaded = library.rlx_model_describe(model).contents
        self.name = str(self._info.name)
        self.vocabulary = self._info.vocabulary
        targets = self._info.targets[: self._info.target_count]
        self.targets = [f"{target.backend}:{target.variant}" for target in targets]
        self.target = f"{loaded.target.backend}:{loaded.target.variant}"
        self.device_name = str(loaded.device_name)

        options = _api.EngineOptions(
            length=check_range("context", context),
            sequences=check_range("sequences", sequences),
            speculate=_api.SPECULATION_MODES.index(speculate),
            max_sequences=MAX_DEFAULT_SEQUENCE_COUNT,
            max_cache_tokens=(sequences or MAX_DEFAULT_SEQUENCE_COUNT) * CACHE_TOKENS_PER_SEQUENCE,
        )
        self._engine: Engine | None = Engine(model, options)
        self.context: int = options.length

    def close(self) -> None:
        """Frees the device's memory, as soon as no stream is using it."""
        self._engine = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompt: str,
        max_tokens: int | None = None,
        *,
        stop: Stop = True,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]: ...

    @overload
    def generate(
        self,
        prompt: Sequence[str],
        max_tokens: int | None = None,
        *,
        stop: Stop = True,
        **sampling: Unpack[Sampling],
    ) -> list[str]: ...

    def generate(
        self,
        prompt: str | Sequence[str],
        max_tokens: int | None = None,
        *,
        stop: Stop = True,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str] | list[str]:
        """Streams the text after `prompt`, until an end token, a stop string or a full context.

        A list of prompts runs as one batch, and gives a list of whole texts.
        """
        if isinstance(prompt, str):
            pieces = self._generate_texts([self.tokenize(prompt)], max_tokens, stop, sampling)
            return (piece for _, piece in pieces)
        prompts = [self.tokenize(text) for text in prompt]
        texts: list[list[str]] = [[] for _ in prompts]
        for index, piece in self._generate_texts(prompts, max_tokens, stop, sampling):
            texts[index].append(piece)
        return ["".join(text) for text in texts]

    def chat(
        self,
        messages: Iterable[Message],
        max_tokens: int | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        stop: Stop = True,
        **sampling: Unpack[Sampling],
    ) -> Iterator[str]:
        """Streams the reply to messages such as `{"role": "user", "content": "Hello"}`."""
        prompt = self.tokenize_chat(messages, **(variables or {}))
        pieces = self._generate_texts([prompt], max_tokens, stop, sampling, is_chat=True)
        return (piece for _, piece in pieces)

    def generate_tokens(
        self,
        prompt: Iterable[int],
        max_tokens: int | None = None,
        *,
        stop: bool = True,
        **sampling: Unpack[Sampling],
    ) -> Iterator[int]:
        """Streams the ids after exactly those of `prompt`. `stop=False` ignores end tokens."""
        if stop not in (True, False):
            raise TypeError(f"stop must be a bool, not {stop!r}; only text has stop strings")
        requests = self._create_requests([prompt], max_tokens, stop, sampling)
        return self._stream_tokens(requests)

    def logits(self, tokens: Iterable[int]) -> npt.NDArray[np.float32]:
        """A row for each of `tokens`, with no repetition penalty."""
        (request,) = self._create_requests([tokens], 1, False, {})
        request.logits = True
        rows = np.empty((request.token_count, self.vocabulary), np.float32)
        for index, (_, event) in enumerate(Batch(self._get_engine(), [request])):
            rows[index] = np.ctypeslib.as_array(event.logits, [self.vocabulary])
        return rows

    def graphs(self) -> GraphGauge:
        """The CUDA graph statistics."""
        statistics = self._get_engine().get_statistics().graphs
        counts = {name: getattr(statistics, name) for name, *_ in statistics._fields_[:-1]}
        return GraphGauge(**counts, last_error=str(statistics.last_error))

    @functools.cached_property
    def _grammar_compiler(self) -> GrammarCompiler:
        return GrammarCompiler(self._artifact)

    def _get_engine(self) -> Engine:
        if (engine := self._engine) is None:
            raise Error("the model is closed; load it again")
        return engine

    def _resolve_sampling(self, overrides: Sampling) -> _api.Sampling:
        if unknown := overrides.keys() - Sampling.__annotations__.keys():
            raise TypeError(f"unknown sampling options: {', '.join(sorted(unknown))}")
        defaults = self._info.sampling
        return _api.Sampling(
            overrides.get("temperature", defaults.temperature),
            check_range("top_k", overrides.get("top_k", defaults.top_k)),
            overrides.get("top_p", defaults.top_p),
            overrides.get("min_p", defaults.min_p),
            check_range("seed", overrides.get("seed", secrets.randbits(64)), maximum=2**64 - 1),
        )

    def _create_requests(
        self,
        prompts: Iterable[Iterable[int]],
        max_tokens: int | None,
        stop: bool,
        sampling: Sampling,
        is_chat: bool = False,
    ) -> list[_api.Request]:
        """There are none if `max_tokens` is 0."""
        default_penalty = library.rlx_artifact_repetition_penalty(self._artifact)
        constraint = find_constraint(sampling)
        if constraint and not stop:
            raise TypeError(f"stop=False excludes {constraint[0]}, which ends with an end token")
        requests = []
        for ids in map(self._to_token_array, prompts):
            request = _api.Request(
                tokens=ids.ctypes.data_as(POINTER(c_int32)),
                token_count=len(ids),
                max_tokens=check_range("max_tokens", max_tokens or 0),
                ignore_stop_tokens=not stop,
                sampling=pointer(self._resolve_sampling(sampling)),
                repetition_penalty=sampling.get("repetition_penalty", default_penalty),
            )
            # The pointer does not own the array.
            request.token_array = ids
            request.grammar = constraint and self._grammar_compiler.compile(
                *constraint, request if is_chat else None
            )
            # The library would take 0 for the default.
            if request.repetition_penalty == 0:
                raise Error("repetition_penalty=0 is invalid: it must be greater than 0")
            requests.append(request)
        return [] if max_tokens == 0 else requests

    def _stream_tokens(self, requests: list[_api.Request]) -> Iterator[int]:
        for _, event in Batch(self._get_engine(), requests):
            if event.kind != _api.EVENT_STOP_TOKEN:
                yield event.token

    def _generate_texts(
        self,
        prompts: list[list[int]],
        max_tokens: int | None,
        stop: Stop,
        sampling: Sampling,
        is_chat: bool = False,
    ) -> Iterator[tuple[int, str]]:
        stop_strings = [] if isinstance(stop, bool | None) else parse_stop_strings(stop)
        requests = self._create_requests(prompts, max_tokens, stop is not False, sampling, is_chat)
        return self._stream_texts(requests, stop_strings)

    def _stream_texts(
        self, requests: list[_api.Request], stop_strings: list[str]
    ) -> Iterator[tuple[int, str]]:
        """Yields each piece of text with the index of its request."""
        # Later requests are submitted only as earlier ones end, so this is checked first.
        if (length := max((each.token_count for each in requests), default=0)) > self.context:
            raise ContextFullError(f"{length} tokens do not fit a context of {self.context}")
        streams = [(Decoder(self._artifact), StopFilter(stop_strings)) for _ in requests]
        batch = Batch(self._get_engine(), requests)
        for index, event in batch:
            decoder, stop_filter = streams[index]
            piece = "" if event.kind == _api.EVENT_STOP_TOKEN else decoder.push(event.token)
            if is_last := event.kind != _api.EVENT_TOKEN:
                piece += decoder.flush()
            piece = stop_filter.push(piece, is_last)
            if stop_filter.has_stopped:
                batch.cancel(index)
            if piece:
                yield index, piece


load = Model
