"""The one bounded thread pool for doing the same thing on many hosts."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

from lbforge.errors import LbforgeError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 50


def attempt_each(
    work: Callable[[Item], Result], items: Iterable[Item], *, workers: int = MAX_WORKERS
) -> list[Result | LbforgeError]:
    """Each item's result or expected failure, in the order of the items."""
    jobs: list[tuple[Item, Future[Result | LbforgeError]]] = [(item, Future()) for item in items]
    waiting = deque(jobs)

    def attempt(item: Item) -> Result | LbforgeError:
        try:
            return work(item)
        except LbforgeError as error:
            return error

    def serve() -> None:
        with suppress(IndexError):  # None is left.
            while True:
                item, future = waiting.popleft()
                _settle(future, partial(attempt, item))

    # Daemon threads, unlike ThreadPoolExecutor's, do not hold up the exit after Ctrl-C.
    for _ in range(min(workers, len(jobs))):
        threading.Thread(target=serve, daemon=True).start()
    try:
        return [future.result() for _, future in jobs]
    finally:
        waiting.clear()


def run_each(
    work: Callable[[Item], Result], items: Iterable[Item], *, workers: int = MAX_WORKERS
) -> list[Result]:
    """Each item's result. Lets every item finish, then raises all failures as one."""
    outcomes = attempt_each(work, items, workers=workers)
    raise_together([outcome for outcome in outcomes if isinstance(outcome, LbforgeError)])
    return [outcome for outcome in outcomes if not isinstance(outcome, LbforgeError)]


def meanwhile(work: Callable[[], Result]) -> Future[Result]:
    """Starts work that may be abandoned. Its failure is raised to whoever asks for the result."""
    future: Future[Result] = Future()
    threading.Thread(target=_settle, args=(future, work), daemon=True).start()
    return future


def _settle(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def raise_together(failures: list[LbforgeError]) -> None:
    if len(failures) == 1:
        raise failures[0]
    if failures:
        raise LbforgeError(f"{len(failures)} failures:", details=map(str, failures))
