"""Snapshots as JSON documents and as text. The JSON fields are a contract."""

import time
from collections.abc import Iterable

from lbforge.backup.names import Entry
from lbforge.cli.reports.text import moment
from lbforge.commands.status.snapshots import Newest
from lbforge.phases.snapshots.places import Copy


def age(created: int) -> str:
    seconds = max(0, int(time.time()) - created)
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def newest_report(newest: Newest | None) -> tuple[dict[str, object] | None, str]:
    if newest is None:
        return None, "Newest snapshot: none"
    entry = newest.entry
    document = _document(entry) | {"age_seconds": newest.age_seconds, "host": newest.host}
    return document, f"Newest snapshot: {entry.name}, {age(entry.created)} old"


def listing(copies: Iterable[Copy]) -> tuple[list[dict[str, object]], list[tuple[str, ...]]]:
    """Documents and a table's rows, the newest first, with one for all copies of a name."""
    by_name: dict[str, list[Copy]] = {}
    for copy in sorted(copies, key=lambda copy: (-copy.entry.created, copy.entry.name)):
        by_name.setdefault(copy.entry.name, []).append(copy)
    documents, rows = [], []
    for own in by_name.values():
        entry, places = own[0].entry, sorted({copy.place for copy in own})
        documents.append(_document(entry) | {"places": places})
        rows.append((entry.name, moment(entry.created), megabytes(entry.size), ", ".join(places)))
    return documents, [("NAME", "SAVED", "SIZE", "PLACES"), *rows]


def _document(entry: Entry) -> dict[str, object]:
    return {"name": entry.name, "created": moment(entry.created), "bytes": entry.size}
