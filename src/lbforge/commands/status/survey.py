"""Many questions at once, under one deadline that moves on for as long as answers arrive."""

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
    def __init__(self, deadline: float, grace: float) -> None:
        """It ends at `deadline`, on the monotonic clock, but not within `grace` of an answer."""
        self._deadline, self._grace = deadline, grace
        self.allow(grace)

    def allow(self, seconds: float) -> None:
        self._deadline = max(self._deadline, time.monotonic() + seconds)

    def ask(self, question: Callable[[], Answer]) -> Future[Answer]:
        """The question may be abandoned, so it must change nothing that its caller reads."""

        def attempt() -> Answer:
            if self._is_over:
                raise UnansweredError
            answer = question()
            if not self._is_over:
                self.allow(self._grace)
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
        return time.monotonic() > self._deadline
