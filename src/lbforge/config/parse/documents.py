"""YAML text to plain data with line numbers, within limits.

This builds on the parser's events: `yaml.load` loses lines and the text of `1.30`, lets a repeated
key win silently, and recurses in C on deep nesting.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml

from lbforge.config.parse.text import SAVE_AS_UTF8
from lbforge.errors import InputError

# The way from the top of a document to a value: ("nodes", 0, "address").
Key = tuple[str | int, ...]

MAX_DEPTH = 100
NO_BREAK_SPACE = "a no-break space, as pasted from a web page; type a plain space"
NULLS = frozenset({"", "~", "null", "Null", "NULL"})

_LINES_SEARCHED = 10_000

Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|timestamp)")

# Dates and 12:30 stay text.
_BOOLEANS = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,30}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,30}|0b[01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


class Mapping(dict[str, Any]):
    """A YAML mapping that knows the line of each key."""

    __slots__ = ("lines",)
    lines: dict[str, int]


class Sequence(list[Any]):
    """A YAML list that knows the line of each item."""

    __slots__ = ("lines",)
    lines: list[int]


class Quoted(str):
    """Text that is no number or boolean, whatever it looks like."""

    __slots__ = ()


@dataclass
class Document:
    line: int
    value: Any = None
    size: int = 0
    """Its values, counted as for `max_values`."""
    # The key, its line, and the line where it came first.
    repeated_keys: list[tuple[Key, int, int]] = field(default_factory=list)


def text_of(event: yaml.ScalarEvent) -> str | None:
    """Every value keeps its text, for the model or for `typed` to parse."""
    is_quoted = event.tag.endswith(("str", "!")) if event.tag else event.style
    if is_quoted:
        return Quoted(event.value)
    return None if event.value in NULLS else event.value


def typed(value: Any) -> Any:
    """A copy with the types that kubectl gives unquoted values, in which aliases share nothing."""
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Quoted):
        return str(value)
    if not isinstance(value, str):
        return value
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    digits = value if value.startswith("_") else value.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) else value


def read_documents(text: str, name: str, *, max_values: int, first_line: int = 1) -> list[Document]:
    """The documents that are not empty. `max_values` counts an alias as all that it stands for."""
    text = text.removeprefix("\ufeff")
    try:
        events = yaml.parse(text, Parser)
        return _Builder(events, name, max_values, first_line).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name, first_line) from None
    except (yaml.reader.ReaderError, UnicodeEncodeError):
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = first_line + text.count("\n", 0, bad.start() if bad else 0)
        message = f"{name}:{line}: a control character is not allowed in YAML"
        raise InputError(message, hint=f"remove it, or {SAVE_AS_UTF8}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str, first_line: int) -> InputError:
    # Never str(error): it quotes the line, which may hold a secret.
    lines = text.splitlines() or [""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    where = f"{name}:{first_line + index}"
    if re.match(r"[ -]*\t", lines[index]):
        return InputError(f"{where}: a tab is used for indentation", hint="indent with spaces")
    # What is pasted spoils its own line or the next few, and a file may have millions.
    start = max(0, index - _LINES_SEARCHED)
    for number, line in enumerate(lines[start : index + 1], first_line + start):
        if line.startswith("```"):
            return InputError(f"{name}:{number}: remove this Markdown code fence")
        if re.match(r"[ -]*([\w.-]+:)?\xa0", line):
            return InputError(f"{name}:{number}: {NO_BREAK_SPACE}")
    problem = re.sub(r", but (found|got) .*", "", error.problem or "")
    if error.context and error.context_mark:
        problem += f" ({error.context} that starts on line {first_line + error.context_mark.line})"
    return InputError(
        f"{where}: not valid YAML: {problem}",
        hint="check the indentation, and quote values that hold ': ' or start with a symbol",
    )


class _Builder:
    def __init__(
        self,
        events: Iterator[Any],
        name: str,
        max_values: int,
        first_line: int,
    ) -> None:
        self._events = events
        self._name = name
        self._max_values = max_values
        self._first_line = first_line
        self._count = 0
        self._deepest = 0
        # Name to value, the number of values in it, and its depth.
        self._anchors: dict[str, tuple[object, int, int]] = {}
        self._document = Document(first_line)

    def documents(self) -> list[Document]:
        found = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._document = Document(self._line(event))
                before = self._count
                self._document.value = self._value(event, ())
                self._document.size = self._count - before
                if self._document.value is not None:
                    found.append(self._document)
        return found

    def _line(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)

    def _refuse(self, event: Any, problem: str) -> NoReturn:
        raise InputError(f"{self._name}:{self._line(event)}: {problem}")

    def _spend(self, event: Any, count: int, depth: int) -> None:
        self._count += count
        if self._count > self._max_values:
            self._refuse(event, f"more than {self._max_values:,} values, with aliases expanded")
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                self._refuse(event, f"nested more than {MAX_DEPTH} levels deep")

    def _value(self, event: Any, key: Key) -> object:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(event, "this alias has no anchor above it; quote text that starts *")
            value, count, depth = self._anchors[event.anchor]
            self._spend(event, count, len(key) + depth)
            return value
        if not event.anchor:
            return self._build(event, key)
        count, deepest, self._deepest = self._count, self._deepest, len(key) - 1
        value = self._build(event, key)
        self._anchors[event.anchor] = value, self._count - count, self._deepest - len(key)
        self._deepest = max(deepest, self._deepest)
        return value

    def _build(self, event: Any, key: Key) -> object:
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            self._refuse(event, "YAML tags are not supported; quote text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            # Long text counts for more, or aliases of it could stand for gigabytes.
            self._spend(event, 1 + len(event.value) // 100, len(key))
            return text_of(event)
        self._spend(event, 1, len(key))
        if isinstance(event, yaml.SequenceStartEvent):
            return self._sequence(key)
        return self._mapping(key)

    def _sequence(self, key: Key) -> Sequence:
        items = Sequence()
        items.lines = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines.append(self._line(event))
            items.append(self._value(event, (*key, len(items))))
        return items

    def _mapping(self, key: Key) -> Mapping:
        mapping = Mapping()
        mapping.lines = {}
        merged: list[Mapping] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(event, "a key must be text; is a {{ template }} left unfilled?")
            name, line = event.value, self._line(event)
            if event.anchor or len(name) >= 100:
                self._value(event, key)
            value = self._value(next(self._events), (*key, name))
            if name == "<<" and not event.style:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, Mapping):
                        self._refuse(event, "`<<` takes a mapping or a list of mappings")
                    merged.append(other)
            elif name in mapping:
                self._document.repeated_keys.append(((*key, name), line, mapping.lines[name]))
            else:
                mapping[name], mapping.lines[name] = value, line
        for other in merged:
            for name, value in other.items():
                if name not in mapping:
                    mapping[name], mapping.lines[name] = value, other.lines[name]
        return mapping


def line_of(value: Any, key: Key) -> int:
    """The line of `key` under `value`, else of the nearest key around it, else 0."""
    line = 0
    for part in key:
        try:
            line, value = value.lines[part], value[part]
        except (AttributeError, LookupError, TypeError):
            break
    return line
