"""Times create, an unchanged `up` and an upgrade on 3+1 lab hosts that have their images.

As root, from the top of the checkout: python -m benchmarks.lifecycle [ROUNDS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.lab.harness import LBFORGE, NEW, OLD, Lab, started_lab

NODES_READY = "== Applying add-ons"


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


def one_round(lab: Lab, figures: Figures, *, images_present: bool) -> None:
    config, suffix = f"--config={lab.config}", "" if images_present else " with image delivery"
    lab.set("kubernetes_version", OLD)
    phases = figures.measure(f"create{suffix}", "up", config)
    figures.add(f"create{suffix}, until Nodes are Ready, s", phases[NODES_READY])
    for _ in range(3):
        figures.measure("unchanged up", "up", config)
    lab.set("kubernetes_version", NEW)
    figures.measure(f"upgrade{suffix}", "upgrade", config)
    lab.lbforge("remove", "--force")


def main() -> None:
    figures = Figures()
    for _ in range(10):
        figures.measure("--help", "--help")
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--workers=1", *versions) as lab,
    ):
        one_round(lab, figures, images_present=False)
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            one_round(lab, figures, images_present=True)
    figures.show()


if __name__ == "__main__":
    main()
