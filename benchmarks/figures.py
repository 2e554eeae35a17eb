"""Timing lbforge's commands, and showing the spread."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.lab.harness import LBFORGE


def busy_seconds() -> float:
    """CPU time since boot, of the whole machine and all its cores."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


class Figures:
    def __init__(self, *, live: bool = False) -> None:
        """With `live`, each sample is also printed as it is taken."""
        self._samples: defaultdict[str, list[float]] = defaultdict(list)
        self._live = live

    @contextmanager
    def timing(self, name: str):
        start, busy = time.monotonic(), busy_seconds()
        yield
        self.add(f"{name}, s", time.monotonic() - start)
        self.add(f"{name}, machine's CPU s", busy_seconds() - busy)

    def measure(
        self, name: str, *arguments: str, env: dict[str, str] | None = None
    ) -> dict[str, float]:
        """Run lbforge. Returns the seconds from its start to the start of each phase."""
        phases, log, start = {}, [], time.monotonic()
        with (
            self.timing(name),
            subprocess.Popen(
                [*LBFORGE, *arguments],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                env=env,
            ) as process,
        ):
            for line in process.stderr or ():
                log.append(line)
                if " == " in line:
                    phases[line.partition(" ")[2].strip()] = time.monotonic() - start
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("".join(log))
        # A child starts with its parent's peak, and only what exceeds that is its own.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.add(f"{name}, peak MB", usage.ru_maxrss / 1024)
        if len(phases) > 4:
            show_phases(name, phases)
        return phases

    def add(self, name: str, value: float) -> None:
        self._samples[name].append(value)
        if self._live:
            print(f"{name}: {value:.2f}\n", end="", flush=True)  # In one piece, among threads.

    def median(self, name: str) -> float | None:
        return statistics.median(self._samples[name]) if name in self._samples else None

    def show(self) -> None:
        width = max(map(len, self._samples), default=0)
        for name, values in self._samples.items():
            spread = f"{min(values):.2f} to {max(values):.2f}, n={len(values)}"
            print(f"{name:{width}}  median {self.median(name):7.2f}  ({spread})")


def show_phases(name: str, phases: dict[str, float]) -> None:
    lines = (f"  {phases[phase]:5.1f} s {phase}" for phase in sorted(phases, key=phases.get))
    print("\n".join([name, *lines]), flush=True)
