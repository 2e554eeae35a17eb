"""Times create, an unchanged `up` and an upgrade on 3+1 lab hosts that have their images.

As root, from the top of the checkout: python -m benchmarks.lifecycle [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figures
from tests.lab.harness import NEW, OLD, Lab, started_lab

NODES_READY = "== Applying add-ons"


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
