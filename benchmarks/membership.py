"""Times changes of membership and a restore on 3+1 lab hosts that have their images.

As root, from the top of the checkout: python -m benchmarks.membership [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figures
from tests.lab.harness import Lab, eventually, started_lab
from tests.lab.membership import CONTROL, WORKER, list_nodes


def one_round(lab: Lab, figures: Figures, old: str, new: str, suffix: str = "") -> None:
    def change(name: str, **roles: list[str]) -> None:
        list_nodes(lab, **roles, cp2=CONTROL, cp3=CONTROL, w1=WORKER)
        figures.measure(f"{name}{suffix}", "up", "--yes", config)
        eventually(lab.healthy)

    config = f"--config={lab.config}"
    change("add a worker", **{old: CONTROL}, w2=WORKER)
    change("remove a worker", **{old: CONTROL})
    change("replace a control-plane host", **{new: CONTROL})
    figures.measure("snapshot-save", "etcd", "snapshot-save", "--name=bench", config)
    figures.measure("restore", "etcd", "snapshot-restore", "--name=bench", "--yes", config)
    eventually(lab.healthy)


def main() -> None:
    figures = Figures()
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--control-planes=4", "--workers=2") as lab,
    ):
        old, new = "cp1", "cp4"
        list_nodes(lab, cp1=CONTROL, cp2=CONTROL, cp3=CONTROL, w1=WORKER)
        lab.lbforge("up")
        one_round(lab, figures, old, new, " with image delivery")
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            old, new = new, old
            one_round(lab, figures, old, new)
    figures.show()


if __name__ == "__main__":
    main()
