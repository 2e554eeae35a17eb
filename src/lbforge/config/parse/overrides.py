"""Top-level keys that the command line sets, whatever the cluster file says."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[Mapping[str, object]] = ContextVar("overrides")


@contextmanager
def overriding(settings: Mapping[str, object]) -> Iterator[None]:
    """For every cluster file that is loaded within the block."""
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)


def overrides() -> Mapping[str, object]:
    return _current.get({})
