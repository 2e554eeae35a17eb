"""When a controller makes its next pass."""

import threading
import time
from collections.abc import Callable

FIRST_BACKOFF = 0.25
MAX_BACKOFF = 5.0


class Pacer:
    """Merges requests and limits their rate. One that comes during a pass brings another."""

    def __init__(self, min_interval: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._min_interval = min_interval
        self._clock = clock
        self._due: float | None = None
        self._backoff = FIRST_BACKOFF
        self._next_turn = clock()
        self._changed = threading.Condition()

    def request(self, delay: float = 0.0) -> None:
        """Of two times, the earlier holds."""
        with self._changed:
            due = self._clock() + delay
            self._due = due if self._due is None else min(due, self._due)
            self._changed.notify()

    def retry(self) -> None:
        """Each time later, until `rest`."""
        self.request(self._backoff)
        self._backoff = min(2 * self._backoff, MAX_BACKOFF)

    def rest(self, seconds: float) -> None:
        self._backoff = FIRST_BACKOFF
        self.request(seconds)

    def wait_time(self) -> float | None:
        """None if no pass is requested."""
        if self._due is None:
            return None
        return max(0.0, max(self._due, self._next_turn) - self._clock())

    def await_turn(self) -> None:
        with self._changed:
            while (seconds := self.wait_time()) != 0:
                self._changed.wait(seconds)
            self._due, self._next_turn = None, self._clock() + self._min_interval
