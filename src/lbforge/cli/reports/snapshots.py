"""Snapshots as JSON documents and as text. The JSON fields are a contract."""

import time
from collections.abc import Iterable
from dataclasses import asdict

from lbforge.backup.names import Entry
from lbforge.cli.reports.text import Report, listed, moment, table
from lbforge.commands.etcd.verify import Verification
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
        version = next((copy.manifest.kubernetes for copy in own if copy.manifest), None)
        documents.append(_document(entry) | {"kubernetes": version, "places": places})
        about = entry.name, moment(entry.created), version or "-", megabytes(entry.size)
        rows.append((*about, ", ".join(places)))
    return documents, [("NAME", "SAVED", "KUBERNETES", "SIZE", "PLACES"), *rows]


def verification_report(found: Verification) -> Report:
    rows = [
        (each.place, each.kubernetes or "-", each.problem or "readable") for each in found.copies
    ]
    lines = [table([("PLACE", "KUBERNETES", "STATE"), *rows])]
    if any(each.readable and not each.opened for each in found.copies):
        lines.append("It is encrypted: its checksums are right, and --identity would open it too.")
    if good := [each.place for each in found.copies if each.readable]:
        lines.append(f"{found.name} can be restored from {listed(good)}.")
    else:
        lines.append(f"{found.name} cannot be restored; see `lbforge etcd snapshot-list`.")
    return asdict(found) | {"verified": found.verified}, "\n".join(lines)


def _document(entry: Entry) -> dict[str, object]:
    return {"name": entry.name, "created": moment(entry.created), "bytes": entry.size}
