"""Constrained decoding."""

import json
from collections.abc import Mapping
from ctypes import sizeof
from typing import Any, TypedDict

from rlx import _api
from rlx._api import Handle, String, library

_KINDS = {
    "json_schema": _api.GRAMMAR_JSON_SCHEMA,
    "regex": _api.GRAMMAR_REGEX,
    "grammar": _api.GRAMMAR_EBNF,
}


class Constraint(TypedDict, total=False):
    """What the output must match. At most one may be given."""

    json_schema: Mapping[str, Any] | str | None
    regex: str | None
    grammar: str | None


class GrammarCompiler:
    def __init__(self, artifact: Handle) -> None:
        create, free = library.rlx_grammar_compiler_create, library.rlx_grammar_compiler_free
        self._handle = Handle(create, free, artifact)

    def compile(self, name: str, source: object, chat_request: _api.Request | None) -> Handle:
        """With `chat_request`, the constraint starts after the reply's reasoning."""
        if name == "json_schema" and not isinstance(source, str):
            source = json.dumps(source)
        if not isinstance(source, str):
            raise TypeError(f"{name} must be a str, not {source!r}")
        options = _api.GrammarOptions(
            sizeof(_api.GrammarOptions), _KINDS[name], String.from_text(source)
        )
        if chat_request:
            options.chat_prompt = chat_request.tokens
            options.chat_prompt_count = chat_request.token_count
        return Handle(library.rlx_grammar_compile, library.rlx_grammar_free, self._handle, options)


def find_constraint(options: Mapping[str, object]) -> tuple[str, object] | None:
    """The name and the value of the constraint among `options`."""
    given = [(name, options[name]) for name in _KINDS if options.get(name) is not None]
    if len(given) > 1:
        raise TypeError(f"{given[0][0]} and {given[1][0]} exclude each other")
    return given[0] if given else None
