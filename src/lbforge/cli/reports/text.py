"""What the reports share: tables, lists and times."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

Report = tuple[dict[str, object], str]
MOST_NAMED = 6


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def listed(names: Iterable[str]) -> str:
    """A long list is cut short, though never by just one."""
    found = list(dict.fromkeys(names))
    if len(found) <= MOST_NAMED + 1:
        return ", ".join(found)
    return f"{', '.join(found[:MOST_NAMED])} and {len(found) - MOST_NAMED} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def moment(when: datetime | int) -> str:
    if isinstance(when, int):
        when = datetime.fromtimestamp(when, UTC)
    return f"{when:%Y-%m-%dT%H:%M:%SZ}"
