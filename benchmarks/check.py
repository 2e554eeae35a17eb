"""Times `check` on five hosts, and what the same pods add to each host's turn in a rollout.

As root, from the top of the checkout: python -m benchmarks.check [ROUNDS]
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import Figures
from tests.lab.harness import Lab, started_lab


def time_the_gate(lab: Lab, figures: Figures, host: str) -> None:
    spans = {
        "the baseline of a rollout, s": ("Trying the data path before", "== Rolling"),
        "the gate of one host, s": (f"{host}: trying the data path", f"{host}: kubelet ready"),
    }
    with lab.background("restart", "--service=kubelet", f"--host={host}") as command:
        for name, (first, last) in spans.items():
            command.wait_for(first)
            start = time.monotonic()
            command.wait_for(last)
            figures.add(name, time.monotonic() - start)
        assert command.finish() == 0, command.output


def main() -> None:
    figures = Figures(live=True)
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--control-planes=3", "--workers=2") as lab,
    ):
        lab.lbforge("up")
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
            figures.measure("check", "check", f"--config={lab.config}")
            time_the_gate(lab, figures, "w1")
    figures.show()


if __name__ == "__main__":
    main()
