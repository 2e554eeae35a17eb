"""Which programs of the whole machine spent its processor time."""

import os
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

SHOWN = 14


class Process(NamedTuple):
    name: str
    parent: str
    seconds: float
    """Its own, and those of its children that have ended."""


@contextmanager
def profiling(title: str):
    """A process that ends in the block counts for the one that started it."""
    before = _read()
    yield
    after, spent = _read(), Counter()
    for process in after.values():
        spent[process.name] += process.seconds
    for pid, process in before.items():
        heir = pid
        while heir not in after and heir in before:
            heir = before[heir].parent
        if heir in after:
            spent[after[heir].name] -= process.seconds
    shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in spent.most_common(SHOWN))
    print(f"{title}, CPU s by program: {shares}\n", end="", flush=True)


def _read() -> dict[str, Process]:
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
            fields = rest.split()
            seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            found[stat.parent.name] = Process(name.partition("/")[0], fields[1], seconds)
    return found
