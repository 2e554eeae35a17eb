"""Creates a real cluster on 20 lab hosts, and upgrades it with `--max-unavailable-worker 25%`.

A client outside lbforge watches the Nodes. All hosts share this machine, so the times say more of
its processors than of lbforge.

As root, from the top of the checkout: python -m benchmarks.twenty_hosts [--workers N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.crowding import favour, require_room, show_distress, watching_machine
from tests.lab.harness import LBFORGE, NEW, OLD, Lab, eventually, is_ready, started_lab
from tests.lab.observers import nodes_out, observing

CONTROL_PLANES = ("cp1", "cp2", "cp3")
PERCENT = 25
LOOK_SECONDS = 0.5
# The kubelet's own limits are shares of the disk, which here is everyone's and may be large.
SHARED_DISK = {
    "eviction-hard": "memory.available<100Mi,nodefs.available<2Gi,imagefs.available<2Gi",
    "image-gc-high-threshold": "100",
}


def timed(lab: Lab, *arguments: str) -> None:
    """Shows each phase as it starts, and the whole log if lbforge fails or is interrupted."""
    name, log, start, status = " ".join(arguments), [], time.monotonic(), None
    print(f"lbforge {name}", flush=True)
    command = [*LBFORGE, *arguments, f"--config={lab.config}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            for line in process.stdout or ():
                log.append(line)
                if " == " in line or " warning: " in line:
                    said = line.partition(" ")[2].strip()
                    print(f"  {time.monotonic() - start:5.0f} s {said}", flush=True)
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            if status != 0:
                process.kill()
                print("".join(log), flush=True)
    assert status == 0, f"lbforge {name} failed"
    print(
        f"{name}: {time.monotonic() - start:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak {usage.ru_maxrss / 1024:.0f} MB",
        flush=True,
    )


def require_all_ready(lab: Lab, version: str) -> None:
    def settled() -> bool:
        nodes = lab.nodes()
        assert nodes.keys() == lab.addresses.keys(), sorted(nodes)
        for name, node in nodes.items():
            reported = node["status"]["nodeInfo"]["kubeletVersion"]
            assert reported.partition("+")[0].partition("-")[0] == version, f"{name}: {reported}"
            assert is_ready(node), f"{name} is not Ready"
            assert not node["spec"].get("unschedulable"), f"{name} is cordoned"
        return True

    eventually(settled, 60, interval=2)
    print(f"All {len(lab.addresses)} Nodes are Ready on {version}", flush=True)


def upgrade_within_budget(lab: Lab) -> None:
    workers = lab.addresses.keys() - CONTROL_PLANES
    budget = max(1, len(workers) * PERCENT // 100)
    lab.set("kubernetes_version", NEW)
    with observing(lab, "cp1", nodes_out(lab), LOOK_SECONDS) as seen:
        timed(lab, "upgrade", f"--max-unavailable-worker={PERCENT}%")
    most_workers = max((out & workers for out in seen.results), key=len)
    most_others = max((out - workers for out in seen.results), key=len)
    print(
        f"Cordoned or not Ready at once: {len(most_workers)} of {len(workers)} workers "
        f"(budget {budget}) and {len(most_others)} of the control plane, "
        f"in {len(seen.results)} looks, with {len(seen.failures)} failed besides",
        *seen.failures[:10],
        sep="\n  ",
        flush=True,
    )
    require_all_ready(lab, NEW)
    assert len(most_workers) <= budget, f"over the budget: {sorted(most_workers)}"
    assert len(most_others) <= 1, f"over the budget: {sorted(most_others)}"
    unseen = workers.difference(*seen.results)
    assert not unseen, f"the observer missed the turns of {sorted(unseen)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=17, choices=range(1, 100), metavar="N")
    workers = parser.parse_args().workers
    options = (f"--workers={workers}", *(f"--kubernetes-version={v}" for v in (OLD, NEW)))
    with tempfile.TemporaryDirectory() as scratch:
        directory, start = Path(scratch), time.monotonic()
        require_room(directory, len(CONTROL_PLANES) + workers)
        with watching_machine(directory), started_lab(directory, *options) as lab:
            print(f"lab up: {time.monotonic() - start:.0f} s", flush=True)
            favour(lab, ["workstation", *CONTROL_PLANES])
            lab.set("services.kubelet.extra_args", SHARED_DISK)
            try:
                timed(lab, "up")
                require_all_ready(lab, OLD)
                upgrade_within_budget(lab)
                timed(lab, "plan", "--check")
            except AssertionError as error:
                show_distress(lab)
                sys.exit(f"FAILED: {error}")


if __name__ == "__main__":
    main()
