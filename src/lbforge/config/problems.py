"""What is wrong with a file, gathered so that the user hears all of it at once."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lbforge.errors import InputError

# The way from the top of a document to a value: ("nodes", 0, "address").
Key = tuple[str | int, ...]

_LONGEST_QUOTE = 80


def quote(text: str) -> str:
    """A user's text, short and with control characters escaped."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def closest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), by_lower_case, 1, 0.7)
    return by_lower_case[matches[0]] if matches else None


def key_text(key: Key) -> str:
    return "".join(
        f"[{part}]" if isinstance(part, int) else f".{_printable(part)}" for part in key
    ).removeprefix(".")


def _printable(name: str) -> str:
    # A mistyped `name=value` or `name:value` is read as one key, and its value may be a secret.
    shown = re.split(r"[^\w./-]", name, maxsplit=1)[0][:_LONGEST_QUOTE]
    return shown if shown == name else f"{shown}..."


@dataclass(frozen=True)
class Source:
    """Where each key of a file is."""

    name: str
    lines: Mapping[Key, int] = field(default_factory=dict, repr=False)

    def line(self, key: Key) -> int:
        """The line of the nearest enclosing key that is in the file, or 0."""
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key, 0)

    def locate(self, key: Key) -> str:
        line = self.line(key)
        return f"{self.name}:{line}" if line else self.name


class Problems:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._errors: list[tuple[int, str]] = []
        self._faulty: set[Key] = set()
        self.warnings: list[str] = []

    def error(self, key: Key, message: str) -> None:
        self._faulty.add(key)
        self._errors.append((self.source.line(key), self._describe(key, message)))

    def error_on_line(self, line: int, key: Key, message: str) -> None:
        self._errors.append((line, f"{self.source.name}:{line}: {key_text(key)}: {message}"))

    def warn(self, key: Key, message: str) -> None:
        self.warnings.append(self._describe(key, message))

    def explain(self, key: Key) -> None:
        """Note that another error accounts for this key, so that it causes no more."""
        self._faulty.add(key)

    def is_faulty(self, key: Key) -> bool:
        return any(key[:length] in self._faulty for length in range(len(key) + 1))

    def raise_any(self) -> None:
        if self._errors:
            details = [text for _, text in sorted(self._errors, key=lambda error: error[0])]
            count = "1 problem" if len(details) == 1 else f"{len(details)} problems"
            raise InputError(f"{self.source.name} has {count}", details=details)

    def _describe(self, key: Key, message: str) -> str:
        return ": ".join(filter(None, [self.source.locate(key), key_text(key), message]))
