"""Times image delivery to 3+1 bare lab hosts, and counts the bytes that leave the workstation.

As root, from the top of the checkout: python -m benchmarks.delivery [ROUNDS]
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import Figures
from lbforge.cluster.images.deliver import deliver
from lbforge.progress import Progress
from tests.lab.delivery import session_with, software_of, uplink_bytes
from tests.lab.harness import Lab, started_lab


class Warnings(Progress):
    def warn(self, message: str) -> None:
        print(message, flush=True)


def measure(lab: Lab, figures: Figures, name: str, bare: list[str], *, peers: bool) -> None:
    """In the two steps of `up`: the agent's image for the port check, and then the rest."""
    for host in bare:
        lab.sh(host, "docker images --quiet | xargs -r docker rmi --force")
    software = software_of(lab)
    every = set(software.images.values())
    rest = {host: every - {software.images["etcd"]} if host == "w1" else every for host in bare}
    with session_with(lab, Warnings()) as session:
        if not peers:
            session.unaided.update(lab.addresses)
        sent, start = uplink_bytes(lab), time.monotonic()
        deliver(session, software.versions, dict.fromkeys(bare, (software.images["agent"],)))
        deliver(session, software.versions, rest)
        figures.add(f"{name}, s", time.monotonic() - start)
        figures.add(f"{name}, MB", (uplink_bytes(lab) - sent) / 1e6)


def main() -> None:
    figures = Figures()
    with (
        tempfile.TemporaryDirectory() as directory,
        started_lab(Path(directory), "--workers=1") as lab,
    ):
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            for peers, way in ((True, "host to host"), (False, "workstation alone")):
                measure(lab, figures, f"four hosts, {way}", list(lab.addresses), peers=peers)
                measure(lab, figures, f"one more worker, {way}", ["w1"], peers=peers)
    figures.show()


if __name__ == "__main__":
    main()
