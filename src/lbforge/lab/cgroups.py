"""The cgroups that hold every process of a lab, so that none can be lost track of."""

import errno
import hashlib
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lbforge.errors import LbforgeError
from lbforge.lab.system import eventually

MOUNT = Path("/sys/fs/cgroup")
PREFIX = "lbforge-lab-"
JOIN_AND_EXEC = 'while [ "$1" != -- ]; do echo 0 > "$1"; shift; done; shift; exec "$@"'


def is_v2() -> bool:
    return (MOUNT / "cgroup.controllers").exists()


def name_for(directory: Path) -> str:
    return f"{PREFIX}{hashlib.sha256(bytes(directory)).hexdigest()[:12]}"


def v1_directories(own_cgroups: str, mountinfo: str) -> list[Path]:
    """Where a process's cgroup is in each mounted v1 hierarchy, from its files in /proc."""
    mounts = [line.split() for line in mountinfo.splitlines() if " - cgroup " in line]
    directories = []
    for line in own_cgroups.splitlines():
        _, controllers, path = line.split(":", 2)
        for _, _, _, root, point, *_, options in mounts:
            serves = controllers.split(",")[0] in options.split(",")
            if serves and Path(point).parent == MOUNT and Path(path).is_relative_to(root):
                directories.append(point / Path(path).relative_to(root))
                break
    return directories


class Cgroup(NamedTuple):
    """One directory on cgroup v2; on v1, one in each hierarchy."""

    directories: tuple[Path, ...]

    @classmethod
    def parent_for_labs(cls) -> "Cgroup":
        if is_v2():
            # The caller's cgroup holds processes, so v2 lets it hand no controllers down.
            return cls((MOUNT,))
        own, mounts = (Path("/proc/self", name).read_text() for name in ("cgroup", "mountinfo"))
        return cls(tuple(v1_directories(own, mounts)))

    @classmethod
    def find(cls, name: str) -> "Cgroup":
        """By name alone: whoever made it may have run in another cgroup and left no record."""
        return cls(tuple(Path(top, name) for top, below, _ in os.walk(MOUNT) if name in below))

    def belongs_to_a_lab(self) -> bool:
        return all(
            path.is_relative_to(MOUNT) and path.name.startswith(PREFIX) for path in self.directories
        )

    def child(self, name: str) -> "Cgroup":
        return Cgroup(tuple(directory / name for directory in self.directories))

    def create(self) -> None:
        for directory in self.directories:
            try:
                directory.mkdir(exist_ok=True)
                _inherit(directory)
            except OSError as error:
                raise LbforgeError(
                    f"could not make the cgroup {directory}: {error.strerror}",
                    hint="the lab needs a machine, not a container, or else writable cgroups",
                ) from error

    def join(self) -> None:
        for directory in self.directories:
            (directory / "cgroup.procs").write_text("0")

    def launcher(self) -> list[str]:
        """Put before a command, this runs it in the cgroup or not at all."""
        files = [str(directory / "cgroup.procs") for directory in self.directories]
        return ["/bin/sh", "-ec", JOIN_AND_EXEC, "sh", *files, "--"]

    def destroy(self) -> None:
        """Kill every process in and below the cgroup, and remove it."""
        if not eventually(self._sweep, 60):
            left = [str(directory) for directory in self.directories if directory.exists()]
            raise LbforgeError("processes outlived SIGKILL for 60 s in these cgroups", details=left)

    def _sweep(self) -> bool:
        for top in self.directories:
            for directory in _deepest_first(top):
                try:
                    _kill_members(directory, refuge=top.parent)
                    directory.rmdir()
                except OSError as error:
                    if error.errno not in (errno.EBUSY, errno.ENOENT, errno.ENODEV):
                        raise
        return not any(directory.exists() for directory in self.directories)


def _inherit(directory: Path) -> None:
    parent = directory.parent
    if is_v2():
        for controller in (parent / "cgroup.controllers").read_text().split():
            (parent / "cgroup.subtree_control").write_text(f"+{controller}")
    elif (directory / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (directory / name).write_text((parent / name).read_text())


def _deepest_first(top: Path) -> Iterator[Path]:
    return (Path(directory) for directory, _, _ in os.walk(top, topdown=False))


def _members(directory: Path) -> set[int]:
    # Processes of other pid namespaces are listed as 0.
    return set(map(int, (directory / "cgroup.procs").read_text().split())) - {0}


def _kill_members(directory: Path, refuge: Path) -> None:
    for pid in _members(directory):
        if pid == os.getpid():  # `lab down` run through `lab exec`
            (refuge / "cgroup.procs").write_text("0")
            continue
        with suppress(ProcessLookupError):
            handle = os.pidfd_open(pid)
            try:
                # Looking again with the handle open rules out a pid that was reused.
                if pid in _members(directory):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
            finally:
                os.close(handle)
    if (freezer := directory / "freezer.state").exists():
        freezer.write_text("THAWED")  # on v1, a frozen process cannot die
