"""Timing lbforge's commands, and showing the spread."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict

from tests.lab.harness import LBFORGE


class Figures:
    def __init__(self) -> None:
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    def measure(self, name: str, *arguments: str) -> dict[str, float]:
        """Run lbforge. Returns the seconds from its start to the start of each phase."""
        phases, log, start = {}, [], time.monotonic()
        with subprocess.Popen(
            [*LBFORGE, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr or ():
                log.append(line)
                if " == " in line:
                    phases[line.partition(" ")[2].strip()] = time.monotonic() - start
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("".join(log))
        self.add(f"{name}, s", time.monotonic() - start)
        self.add(f"{name}, peak MB", usage.ru_maxrss / 1024)
        if len(phases) > 4:
            print(name, *(f"\n  {at:5.1f} s {phase}" for phase, at in phases.items()), flush=True)
        return phases

    def add(self, name: str, value: float) -> None:
        self._samples[name].append(value)

    def show(self) -> None:
        for name, values in self._samples.items():
            spread = f"{min(values):.2f} to {max(values):.2f}, n={len(values)}"
            print(f"{name:45} median {statistics.median(values):7.2f}  ({spread})")
