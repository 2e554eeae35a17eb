"""Waiting for a condition, with a deadline."""

import time
from collections.abc import Callable

from lbforge.errors import LbforgeError


class DeadlineError(LbforgeError):
    """What was waited for did not happen in time."""


def wait_until(
    obstacle: Callable[[], str | None], *, seconds: float, failure: str, interval: float = 0.2
) -> None:
    """Poll until `obstacle` returns None. At the deadline, the error names the last obstacle."""
    deadline = time.monotonic() + seconds
    while (reason := obstacle()) is not None:
        if time.monotonic() >= deadline:
            raise DeadlineError(f"{failure} in {seconds:g} s", details=[reason])
        time.sleep(interval)
