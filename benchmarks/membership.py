"""Times adding a worker and replacing a control-plane host, on lab hosts that have their images.

As root, from the top of the checkout: python -m benchmarks.membership [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.lifecycle import Figures
from tests.lab.harness import OLD, started_lab
from tests.lab.membership import EVERYTHING, WORKER, list_nodes


def main() -> None:
    figures = Figures()
    shape = ("--control-planes=4", "--workers=1", f"--kubernetes-version={OLD}")
    with tempfile.TemporaryDirectory() as directory, started_lab(Path(directory), *shape) as lab:
        up = ("up", "--yes", f"--config={lab.config}")
        servers = ["cp1", "cp2", "cp3", "cp4"]

        def change(name: str, hosts: list[str], **workers: list[str]) -> None:
            list_nodes(lab, **dict.fromkeys(hosts, EVERYTHING), **workers)
            figures.measure(name, *up)

        # A host keeps its images when it is removed.
        change("create, to deliver the images", servers, w1=WORKER)
        change("remove a worker and a control-plane host", servers[:3])
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 2):
            change("add a worker", servers[:3], w1=WORKER)
            change("remove a worker", servers[:3])
            servers.append(servers.pop(0))
            change("replace a control-plane host", servers[:3])
        lab.lab("stop", servers[0])
        change("replace a dead control-plane host", servers[1:])
    figures.show()


if __name__ == "__main__":
    main()
