"""`--debug` and `--quiet`, kept as the level of lbforge's logger."""

import logging
import sys
import time
from typing import TextIO

from lbforge.cli.display import Lines, LiveRows, Warnings, open_display, printable
from lbforge.plan.masking import masked_text
from lbforge.tracing import log


class _DebugFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        text = masked_text(super().format(record))
        return printable(f"{stamp}.{int(record.msecs):03}Z debug: {text}")


def choose(*, debug: bool, quiet: bool) -> None:
    # Ours only: libraries log URLs with their queries, and whole commands.
    log.handlers.clear()
    log.setLevel(logging.DEBUG if debug else logging.WARNING if quiet else logging.INFO)
    if debug:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_DebugFormat())
        log.addHandler(handler)


def chosen_display(stream: TextIO) -> Lines | LiveRows:
    if log.level == logging.DEBUG:
        return Lines(stream)  # Live rows would draw over the log.
    return Warnings(stream) if log.level == logging.WARNING else open_display(stream)
