"""Waiting for a condition, with a deadline that progress puts off."""

import re
import time
from collections.abc import Callable, Iterable

from lbforge.errors import LbforgeError

MOST_STRETCH = 3
"""However well it gets on, a wait ends after this many times its timeout."""
# Times, counters and ids make a line that only repeats itself look new.
_VARYING = re.compile(r"\w*\d[\w.]*")


class DeadlineError(LbforgeError):
    """What was waited for did not happen in time."""


class Deadline:
    """`seconds` after the last sign of progress, which is any line that has not been seen yet."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._clock = seconds, clock
        self._start = self._progress = clock()
        self._known: set[str] = set()

    def note(self, lines: Iterable[str]) -> None:
        """The first that it is given are where things stand, and no progress."""
        new = {_VARYING.sub("", line) for line in lines} - self._known
        if new and self._known:
            self._progress = self._clock()
        self._known |= new

    @property
    def allowed(self) -> float:
        """From the start, as things stand."""
        return min(self._progress - self._start + self._seconds, MOST_STRETCH * self._seconds)

    @property
    def has_passed(self) -> bool:
        return self._clock() - self._start >= self.allowed


def more_time(key: str) -> str:
    return f"if it is only slow, raise timeouts.{key} in the cluster file"


def wait_until(
    obstacle: Callable[[], str | None],
    *,
    seconds: float,
    failure: str,
    interval: float = 0.2,
    key: str = "",
) -> None:
    """Poll until `obstacle` returns None. At the deadline, the error names the last obstacle.

    `key` is the one of `timeouts` that gave `seconds`. With it, a new obstacle counts as progress.
    """
    deadline = Deadline(seconds)
    while (reason := obstacle()) is not None:
        if key:
            deadline.note([reason])
        if deadline.has_passed:
            hint = more_time(key) if key else ""
            raise DeadlineError(
                f"{failure} in {deadline.allowed:.0f} s", details=[reason], hint=hint
            )
        time.sleep(interval)
