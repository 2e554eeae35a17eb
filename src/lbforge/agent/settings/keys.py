"""Strict reading of the agent's settings."""

from collections.abc import Mapping


def require_keys(raw: Mapping[str, object], keys: str) -> None:
    """Exactly these. An agent that passed over a setting would report that all is well."""
    if unknown := sorted(raw.keys() - set(keys.split())):
        raise ValueError(f"this agent does not know the key {unknown[0]!r}")
    if missing := [key for key in keys.split() if key not in raw]:
        raise KeyError(missing[0])
