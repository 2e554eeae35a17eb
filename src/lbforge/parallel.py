"""The one bounded thread pool for doing the same thing on many hosts."""

import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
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
    waiting: queue.SimpleQueue[tuple[Item, Future[Result | LbforgeError]]] = queue.SimpleQueue()
    for job in jobs:
        waiting.put(job)

    def serve() -> None:
        while True:
            try:
                item, future = waiting.get_nowait()
            except queue.Empty:
                return
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(work(item))
            except LbforgeError as error:
                future.set_result(error)
            except BaseException as error:
                future.set_exception(error)

    # Daemon threads, unlike ThreadPoolExecutor's, do not hold up the exit after Ctrl-C.
    for _ in range(min(workers, len(jobs))):
        threading.Thread(target=serve, daemon=True).start()
    try:
        return [future.result() for _, future in jobs]
    finally:
        for _, future in jobs:
            future.cancel()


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

    def serve() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()
    return future


def raise_together(failures: list[LbforgeError]) -> None:
    if len(failures) == 1:
        raise failures[0]
    if failures:
        raise LbforgeError(f"{len(failures)} failures:", details=map(str, failures))
