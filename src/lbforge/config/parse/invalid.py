"""What the model holds in the place of a value that has an error.

So a file with mistakes still gives a model, and the checks across keys can report the rest of its
errors in the same run. A model that holds such a value never leaves the loader.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from lbforge.config.parse.documents import Key

_T = TypeVar("_T")


class InvalidValueError(Exception):
    """A check used a value whose error is already reported."""


class _Invalid:
    """Its attributes are invalid too, and any other use of it ends the check."""

    def __getattr__(self, name: str) -> Any:
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise InvalidValueError

    __bool__ = __eq__ = __hash__ = __str__ = __call__ = __iter__ = __len__ = __getitem__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __fspath__ = _refuse


INVALID: Any = _Invalid()


@contextmanager
def unless_invalid() -> Iterator[None]:
    """Leave the block, or the decorated function, where it first uses an invalid value."""
    with suppress(InvalidValueError):
        yield


def if_valid(value: _T) -> _T | None:
    return None if value is INVALID else value


def valid_items(at: Key, items: Sequence[_T]) -> list[tuple[Key, _T]]:
    """The items of the list at this key, each after its own key."""
    numbered = enumerate(if_valid(items) or ())
    return [((*at, index), item) for index, item in numbered if item is not INVALID]
