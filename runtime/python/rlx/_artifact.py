import json
import os
from typing import Any

from rlx import _api
from rlx._api import String, check_range, library


def _collect(produce: Any, *arguments: Any) -> bytes:
    pieces: list[bytes] = []
    sink = _api.Sink(_api.Write(lambda _, piece: pieces.append(bytes(piece))))
    _api.call_with_callbacks(lambda: produce(*arguments, sink))
    return b"".join(pieces)


class Artifact:
    """An artifact's contents. None of its code is executed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = _api.open_artifact(path)

    def inspect(self, *, context: int = 0, host: bool = False) -> Any:
        """The JSON of `rlx inspect --json`."""
        flags = _api.RECEIPTS | (_api.HOST if host else 0)
        arguments = (self._handle, flags, check_range("context", context))
        return json.loads(_collect(library.rlx_artifact_report, *arguments))

    def source(self, form: str, *, variant: str = "", kernel: str = "") -> str:
        """A module of "ptx", "msl", "mlir" or "graph"."""
        names = map(String.from_text, (form, variant, kernel))
        return _collect(library.rlx_artifact_source, self._handle, *names).decode()

    def weight(self, name: str) -> bytes:
        """The weight's bytes, in GGUF order."""
        return _collect(library.rlx_artifact_weight, self._handle, String.from_text(name))

    def verify(self) -> None:
        """Raises `Error` if any byte is corrupt."""
        library.rlx_artifact_verify(self._handle, None, None)

    def diff(self, after: "Artifact") -> Any:
        """The changes that `rlx diff --json` lists."""
        text = _collect(library.rlx_artifact_diff, self._handle, after._handle)
        return json.loads(text)["changes"]
