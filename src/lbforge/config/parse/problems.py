"""What is wrong with a file, gathered so that the user hears all of it at once."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from lbforge.config.parse.documents import Document, Key, line_of
from lbforge.config.parse.invalid import INVALID, if_valid
from lbforge.errors import InputError

NOT_A_MAPPING = "expected a mapping of `key: value` lines"

_T = TypeVar("_T")
_LONGEST_QUOTE = 80
_MOST_ERRORS = 1000


def quote(text: str) -> str:
    """A user's text, short and with control characters escaped."""
    if "PRIVATE KEY" in text or re.search(r"://.*@", text[:1000]):
        return "this value"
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
    document: object = field(default=None, repr=False, compare=False)

    def line(self, key: Key) -> int:
        return line_of(self.document, key)

    def locate(self, key: Key) -> str:
        line = self.line(key)
        return f"{self.name}:{line}" if line else self.name


class Fault(Enum):
    INVALID = auto()
    UNKNOWN = auto()
    UNHONOURED = auto()
    REFUSED = auto()
    """A flag, variable or mount that is well formed, and that lbforge cannot work with."""
    VARIABLE = auto()
    """`${NAME}`, where `{from_env: NAME}` would do."""


@dataclass(frozen=True)
class Finding:
    key: Key
    message: str
    fault: Fault


class Problems:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._errors: list[tuple[int, str]] = []
        self._faulty: set[Key] = set()
        # By a mapping's key and an entry's normal name, where the file spells that otherwise.
        self.spellings: dict[tuple[Key, str], str] = {}
        self.warnings: list[str] = []
        # For `config migrate`: the errors as data, and the keys that say nothing.
        self.findings: list[Finding] = []
        self.blanks: list[Key] = []

    @property
    def overflowing(self) -> bool:
        """Whether there are more errors than anyone would read, as in a file of something else."""
        return len(self._errors) >= _MOST_ERRORS

    @property
    def count(self) -> int:
        return len(self._errors)

    def error(self, key: Key, message: str, fault: Fault = Fault.INVALID) -> None:
        self._faulty.add(key)
        self.findings.append(Finding(key, message, fault))
        self._errors.append((self.source.line(key), self._describe(key, message)))

    def error_on_line(self, line: int, key: Key, message: str) -> None:
        parts = [f"{self.source.name}:{line}", key_text(key), message]
        self._errors.append((line, ": ".join(filter(None, parts))))

    def report_repeated_keys(self, document: Document) -> None:
        for key, line, first in document.repeated_keys[:_MOST_ERRORS]:
            self.error_on_line(line, key, f"this key is already set on line {first}")

    def warn(self, key: Key, message: str) -> None:
        self.warnings.append(self._describe(key, message))

    def is_faulty(self, key: Key) -> bool:
        return key in self._faulty

    def repeated(self, what: str, key: Key, first: Key) -> None:
        self.error(key, f"{what} is already used at {self.source.locate(first)}")

    def require_unique(self, what: str, claims: Iterable[tuple[Key, str]]) -> None:
        first: dict[str, Key] = {}
        for key, value in claims:
            if value is INVALID or self.is_faulty(key):
                continue
            if first.setdefault(value, key) != key:
                self.repeated(f"{what} {value}", key, first[value])

    def as_written(self, at: Key, name: str) -> Key:
        return (*at, self.spellings.get((at, name), name))

    def entries(self, at: Key, mapping: Mapping[str, _T]) -> list[tuple[Key, str, _T]]:
        """The valid flags or labels at this key: the key in the file, the name and the value."""
        valid = if_valid(mapping) or {}
        return [(self.as_written(at, name), name, value) for name, value in valid.items()]

    def raise_any(self, hint: str = "") -> None:
        if self._errors:
            details = [text for _, text in sorted(self._errors, key=lambda error: error[0])]
            count = "1 problem" if len(details) == 1 else f"{len(details)} problems"
            if self.overflowing:
                count, details = f"at least {_MOST_ERRORS} problems", details[:_MOST_ERRORS]
            raise InputError(f"{self.source.name} has {count}", details=details, hint=hint)

    def _describe(self, key: Key, message: str) -> str:
        return ": ".join(filter(None, [self.source.locate(key), key_text(key), message]))
