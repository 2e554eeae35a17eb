"""The settings as they are being converted, and the account of what was done to them."""

from dataclasses import dataclass, replace
from typing import Any

from lbforge.config.parse.documents import Key, Mapping, Sequence, line_of


@dataclass(frozen=True)
class Change:
    key: Key
    line: int
    """In the original. It is 0 for a key that the original lacks."""
    message: str


class Conversion:
    def __init__(self, document: Mapping) -> None:
        self.data: Mapping = _unshared(document)
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self.moved: dict[Key, Change] = {}
        """By the key that a value was moved to."""

    def get(self, key: Key) -> Any:
        value: Any = self.data
        for part in key:
            try:
                value = None if isinstance(value, str) else value[part]
            except (LookupError, TypeError):
                return None
        return value

    def text(self, key: Key) -> str:
        value = self.get(key)
        return value.strip() if isinstance(value, str) else ""

    def names(self, key: Key) -> list[Key]:
        value = self.get(key)
        return [(*key, name) for name in value] if isinstance(value, dict) else []

    def set(self, key: Key, value: object, message: str = "") -> None:
        """Does nothing under a value that is no mapping, which the loader goes on to report."""
        holder: Any = self.data
        for part in key[:-1]:
            if isinstance(holder, dict) and not holder.get(part):
                holder[part] = {}
            can_hold = isinstance(holder, list if isinstance(part, int) else dict)
            holder = holder[part] if can_hold else None
        if isinstance(holder, dict):
            self._record(key, message)
            holder[key[-1]] = value

    def remove(self, key: Key, message: str = "") -> None:
        self._record(key, message)
        holder = self.get(key[:-1])
        del holder[key[-1]]
        if isinstance(holder, Sequence):
            del holder.lines[int(key[-1])]

    def _record(self, key: Key, message: str) -> None:
        if message and (move := self.moved.pop(key, None)):
            # The user knows the value by its old key.
            self.changes[self.changes.index(move)] = replace(move, message=message)
        elif message:
            self.changes.append(Change(key, line_of(self.data, key), message))


def _unshared(value: Any) -> Any:
    """A copy in which a change to one user of an anchor reaches no other."""
    copy: Mapping | Sequence
    if isinstance(value, Mapping):
        copy = Mapping({name: _unshared(item) for name, item in value.items()})
    elif isinstance(value, Sequence):
        copy = Sequence(map(_unshared, value))
    else:
        return value
    copy.lines = value.lines.copy()
    return copy
