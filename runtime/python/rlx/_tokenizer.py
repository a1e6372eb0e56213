import json
import os
from collections.abc import Iterable, Mapping
from ctypes import c_int32, c_size_t
from typing import Any

import numpy as np
import numpy.typing as npt

from rlx import _api
from rlx._api import Handle, String, check_range, library

Message = Mapping[str, Any]


class Decoder:
    """Turns a stream of tokens into text."""

    def __init__(self, artifact: Handle, special: bool = False) -> None:
        flags = _api.SPECIAL if special else 0
        self._handle = Handle(library.rlx_decoder_create, library.rlx_decoder_free, artifact, flags)
        self._text = String()

    def push(self, token: int) -> str:
        library.rlx_decoder_push(self._handle, token, self._text)
        return str(self._text)

    def flush(self) -> str:
        library.rlx_decoder_flush(self._handle, self._text)
        return str(self._text)


class Tokenizer:
    """The tokenizer of an artifact or of a GGUF, which may hold only a vocabulary."""

    def __init__(self, path: str | os.PathLike[str], *, pre_tokenizer: str = "") -> None:
        self._artifact = Handle(
            library.rlx_vocabulary_open,
            library.rlx_artifact_free,
            String.from_text(os.fsencode(path)),
            String.from_text(pre_tokenizer),
        )
        self.vocabulary: int = library.rlx_artifact_describe(self._artifact).contents.vocabulary

    def tokenize(self, text: str, *, bos: bool = True, special: bool = False) -> list[int]:
        """`special` turns the text of a control token into that token."""
        flags = (0 if bos else _api.NO_BOS) | (_api.SPECIAL if special else 0)
        return self._collect(library.rlx_tokenize, text, flags)

    def tokenize_chat(self, messages: Iterable[Message], **variables: Any) -> list[int]:
        """The prompt for a reply. `variables`, such as `tools`, go to the chat template."""
        conversation = variables | {"messages": [dict(message) for message in messages]}
        return self._collect(library.rlx_tokenize_chat, json.dumps(conversation))

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> str:
        decoder = Decoder(self._artifact, special)
        return "".join(map(decoder.push, self._to_token_array(tokens).tolist())) + decoder.flush()

    def _collect(self, tokenize: Any, text: str, *flags: int) -> list[int]:
        data = String.from_text(text)
        count = c_size_t(data.size + 2)
        while True:
            tokens = (c_int32 * count.value)()
            tokenize(self._artifact, data, *flags, tokens, len(tokens), count)
            if count.value <= len(tokens):
                return tokens[: count.value]

    def _to_token_array(self, tokens: Iterable[int]) -> npt.NDArray[np.int32]:
        last = self.vocabulary - 1
        return np.array([check_range("a token", token, maximum=last) for token in tokens], np.int32)
