from collections.abc import Iterable, Sequence


def parse_stop_strings(stop: str | Iterable[str]) -> list[str]:
    strings = [stop] if isinstance(stop, str) else list(stop)
    if not all(isinstance(string, str) and string for string in strings):
        raise TypeError(f"stop must be a bool, a non-empty string or a list of them, not {stop!r}")
    return strings


class StopFilter:
    """Ends a text before its first stop string, which may span several pieces."""

    def __init__(self, stop_strings: Sequence[str]) -> None:
        self.has_stopped = False
        self._stop_strings = stop_strings
        self._pending = ""

    def push(self, piece: str, is_last: bool) -> str:
        """Returns the text that can no longer be part of a stop string."""
        text = self._pending + piece
        if matches := [text.index(string) for string in self._stop_strings if string in text]:
            self.has_stopped = True
            return text[: min(matches)]
        length = len(text)
        if self._stop_strings and not is_last:
            length = next(
                index
                for index in range(len(text) + 1)
                if any(string.startswith(text[index:]) for string in self._stop_strings)
            )
        self._pending = text[length:]
        return text[:length]
