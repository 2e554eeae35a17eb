"""Which programs of the whole machine spent its processor time."""

import os
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

SHOWN = 14


@contextmanager
def profiling(title: str):
    """A process that ends in the block counts for the one that started it."""
    before = _read()
    yield
    spent = Counter()
    for pid, (name, seconds) in _read().items():
        spent[name] += seconds - before.get(pid, (name, 0))[1]
    shares = ", ".join(f"{name} {seconds:.1f}" for name, seconds in spent.most_common(SHOWN))
    print(f"{title}, CPU s by program: {shares}\n", end="", flush=True)


def _read() -> dict[str, tuple[str, float]]:
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
            ticks = sum(map(int, rest.split()[11:15]))  # Its own, and its ended children's.
            found[stat.parent.name] = name.partition("/")[0], ticks / os.sysconf("SC_CLK_TCK")
    return found
