"""Many questions at once, under one deadline that moves on for as long as answers arrive.

Silence alone proves nothing, so the deadline is near only once something is known to be wrong.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from lbforge.errors import LbforgeError
from lbforge.parallel import meanwhile

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05


class UnansweredError(LbforgeError):
    def __init__(self) -> None:
        super().__init__("no answer in time")


class Survey:
    def __init__(self, earliest: float, grace: float, longest: float) -> None:
        """It ends `longest` after the last answer, or `grace` after it once it is hurried.

        It never ends before `earliest`, on the monotonic clock.
        """
        self.grace = grace
        self._earliest, self._silence, self._heard = earliest, longest, time.monotonic()

    def hurry(self) -> None:
        self._silence = self.grace

    def ask(self, question: Callable[[], Answer]) -> Future[Answer]:
        """The question may be abandoned, so it must change nothing that its caller reads."""

        def attempt() -> Answer:
            if self._is_over:
                raise UnansweredError
            answer = question()
            if not self._is_over:
                self._heard = time.monotonic()
            return answer

        return meanwhile(attempt)

    def answer(self, asked: Future[Answer]) -> Answer:
        while not wait([asked], _POLL_SECONDS).done:
            if self._is_over:
                raise UnansweredError
        return asked.result()

    def get(self, question: Callable[[], Answer]) -> Answer:
        return self.answer(self.ask(question))

    @property
    def _is_over(self) -> bool:
        return time.monotonic() > max(self._earliest, self._heard + self._silence)
