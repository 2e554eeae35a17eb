"""A work queue that merges duplicates, limits its rate and backs off from keys that fail."""

import threading
import time
from collections.abc import Callable

FIRST_BACKOFF = 0.25
MAX_BACKOFF = 5.0


class WorkQueue:
    """For one consumer. A key that is added while it is being worked on comes again."""

    def __init__(
        self, min_interval: float = 0.0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._min_interval = min_interval
        self._clock = clock
        self._due: dict[str, float] = {}
        self._backoff: dict[str, float] = {}
        self._next_turn = clock()
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._due)

    def add(self, key: str, delay: float = 0.0) -> None:
        """A key that is waiting already keeps the earlier of its two times."""
        with self._changed:
            due = self._clock() + delay
            self._due[key] = min(due, self._due.get(key, due))
            self._changed.notify()

    def retry(self, key: str) -> None:
        """Each time later, until `forget`."""
        delay = self._backoff.get(key, FIRST_BACKOFF)
        self._backoff[key] = min(2 * delay, MAX_BACKOFF)
        self.add(key, delay)

    def forget(self, key: str) -> None:
        self._backoff.pop(key, None)

    def wait_time(self) -> float | None:
        """Seconds until a key may be taken; None if there is none."""
        with self._changed:
            if not self._due:
                return None
            return max(0.0, max(min(self._due.values()), self._next_turn) - self._clock())

    def take(self) -> str:
        with self._changed:
            while (seconds := self.wait_time()) != 0:
                self._changed.wait(seconds)
            key = min(self._due, key=self._due.__getitem__)
            del self._due[key]
            self._next_turn = self._clock() + self._min_interval
            return key
