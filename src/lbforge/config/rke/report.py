"""A migration's account, for people and for programs."""

from lbforge.config.parse.problems import key_text
from lbforge.config.rke.conversion import Change
from lbforge.config.rke.convert import Migration


def as_document(migration: Migration) -> dict[str, object]:
    changes = [
        {"line": change.line or None, "key": key_text(change.key), "message": change.message}
        for change in migration.changes
    ]
    return {"config": migration.text, "changes": changes, "notes": migration.notes}


def as_text(migration: Migration, name: str) -> str:
    alike: dict[tuple[object, ...], list[Change]] = {}
    for change in migration.changes:
        block = tuple(part for part in change.key[:-1] if isinstance(part, str))
        alike.setdefault((block, change.message), []).append(change)
    lines = [_line(changes, name) for changes in alike.values()]
    notes = [f"note: {note}" for note in migration.notes]
    return "\n".join([*(lines or [f"{name} needs no change."]), *notes])


def _line(changes: list[Change], name: str) -> str:
    first, *others = changes
    keys = [key_text(first.key)] + [
        key_text(other.key[-1:] if other.key[:-1] == first.key[:-1] else other.key)
        for other in others
    ]
    where = f"{name}:{first.line}" if first.line else name
    return ": ".join(filter(None, [where, ", ".join(keys), first.message]))
