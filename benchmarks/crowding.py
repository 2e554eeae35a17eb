"""Fitting many lab hosts on one machine, and telling what ran short."""

import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lbforge.lab import record
from tests.lab.harness import Lab

GIB = 1 << 30
# For one host, with the images of two versions.
DISK, MEMORY, INOTIFY_INSTANCES = 2 * GIB, GIB // 2, 20
# Ten times the default, on cgroup v1 and v2.
_WEIGHTS = {"cpu.shares": "10240", "cpu.weight": "1000"}


def require_room(directory: Path, hosts: int) -> None:
    """Or the run would fail only after many minutes."""
    instances = int(Path("/proc/sys/fs/inotify/max_user_instances").read_text())
    for what, present, needed in (
        (f"GiB free in {directory.parent}", shutil.disk_usage(directory).free / GIB, DISK / GIB),
        ("GiB of free memory", _free_memory() / GIB, MEMORY / GIB),
        ("as fs.inotify.max_user_instances", instances, INOTIFY_INSTANCES),
    ):
        if present < needed * hosts:
            sys.exit(f"{hosts} hosts need {needed * hosts:.0f} {what}, not {present:.0f}")


def favour(lab: Lab, machines: Iterable[str]) -> None:
    """With equal shares of two cores, etcd would get a tenth of one while the workers are busy."""
    for name in machines:
        for directory in record.Lab.load(lab.directory).machine(name).cgroup.directories:
            for file, weight in _WEIGHTS.items():
                if (directory / file).exists():
                    (directory / file).write_text(weight)


@contextmanager
def watching_machine(directory: Path) -> Iterator[None]:
    """Prints the most that the block took of this machine."""

    def look() -> tuple[int, int, float]:
        return _free_memory(), shutil.disk_usage(directory).free, os.getloadavg()[0]

    def repeat() -> None:
        while not ended.wait(2):
            looks.append(look())

    looks, ended = [look()], threading.Event()
    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        memory, disk, load = zip(*looks, strict=True)
        print(
            f"The lab took up to {(memory[0] - min(memory)) / GIB:.1f} GiB of memory and "
            f"{(disk[0] - min(disk)) / GIB:.1f} GiB of disk; the load reached {max(load):.0f}"
        )


def show_distress(lab: Lab) -> None:
    """What may explain a failure. Any of it may fail too."""
    kubectl = "kubectl --request-timeout=20s"
    scripts: list[tuple[str | None, str]] = [
        (None, f"{kubectl} get nodes,pods --all-namespaces --output=wide"),
        (None, f"{kubectl} events --all-namespaces --types=Warning | tail -40"),
        ("cp1", "docker logs --tail=20 etcd; docker logs --tail=20 kube-apiserver"),
    ]
    statuses = "timeout 20 docker ps --all --format '{{.Names}}: {{.Status}}' | paste -sd,"
    for host, script in scripts + [(host, statuses) for host in lab.addresses]:
        print(f"--- {host or 'workstation'}")
        print(lab.sh(host, f"exec 2>&1; {script}", status=None), flush=True)


def _free_memory() -> int:
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024
