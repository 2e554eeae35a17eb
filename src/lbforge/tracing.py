"""The log that `--debug` shows. What goes in names a request, and never holds its content."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger("lbforge")


@dataclass
class Trace:
    outcome: object = "done"


@contextmanager
def traced(what: str) -> Iterator[Trace]:
    """Log a step's outcome and time. A failure shows by type, as its text may quote a body."""
    trace, began = Trace(), time.monotonic()
    try:
        yield trace
    except BaseException as error:
        trace.outcome = getattr(error, "status", None) or type(error).__name__
        raise
    finally:
        log.debug("%s: %s in %.0f ms", what, trace.outcome, (time.monotonic() - began) * 1000)
