"""A cluster file that may still have errors, so that checks across keys need not wait for those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from lbforge.config.parse.documents import Key
from lbforge.config.parse.problems import Problems

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Draft:
    data: dict[str, Any]
    problems: Problems

    def raw(self, key: Key) -> Any:
        value: Any = self.data
        for part in key:
            if isinstance(value, dict):
                value = value.get(part)
            elif isinstance(value, list) and isinstance(part, int):
                value = value[part]
            else:
                return None
        return value

    def read(
        self, key: Key, parse: Callable[[str], _Value], default: _Value | None = None
    ) -> _Value | None:
        """A single value, `default` if it is not set, or None if it is wrong."""
        if self.problems.is_faulty(key):
            return None
        text = self.raw(key)
        return default if text is None else parse(text)

    def items(self, key: Key) -> list[Key]:
        """The keys of a list's items."""
        value = self.raw(key)
        return [(*key, index) for index in range(len(value))] if isinstance(value, list) else []

    def names(self, key: Key) -> list[Key]:
        """The keys of a mapping's valid entries."""
        value = self.raw(key)
        keys = [(*key, name) for name in value] if isinstance(value, dict) else []
        return [entry for entry in keys if not self.problems.is_faulty(entry)]

    def unique(self, what: str, claims: list[tuple[Key, str | None]]) -> None:
        first: dict[str, Key] = {}
        for key, value in claims:
            if value is not None and first.setdefault(value, key) != key:
                other = self.problems.source.locate(first[value])
                self.problems.error(key, f"{what} {value} is already used at {other}")
