"""Saying what keeps a deleted object from going, and how to let it go."""

from lbforge.kube.client import Object


def held_by(found: Object) -> str | None:
    """Such as "is held by the finalizer example.com/backup"."""
    if names := found["metadata"].get("finalizers"):
        return f"is held by the finalizer{'s' * (len(names) > 1)} {', '.join(names)}"
    return None


def release_advice(kind: str, found: Object) -> str:
    metadata = found["metadata"]
    where = f"-n {metadata['namespace']} " if "namespace" in metadata else ""
    return (
        f"if no controller will finish that, run: kubectl {where}patch {kind} {metadata['name']} "
        """--type=merge -p '{"metadata":{"finalizers":null}}'"""
    )


def why_not_gone(kind: str, found: Object | None) -> str | None:
    """For a wait on a deletion. An object that is not being deleted is a successor."""
    if found is None or "deletionTimestamp" not in found["metadata"]:
        return None
    held = held_by(found)
    return f"it {held}\n{release_advice(kind, found)}" if held else "it is still being deleted"
