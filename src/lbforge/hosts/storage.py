"""A host's mounts, and how full those are that hold the cluster's directories."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Mount(NamedTuple):
    point: str
    device: str = ""
    options: frozenset[str] = frozenset()
    is_bind: bool = False
    """Then its options are not those of its file system."""


class Disk(NamedTuple):
    size: int
    free: int
    inodes: int
    """Zero on a file system that has no fixed number."""
    free_inodes: int


@dataclass(frozen=True)
class Storage:
    mounts: tuple[Mount, ...] = ()
    real_paths: Mapping[str, str] = field(default_factory=dict)
    """Where the cluster's directories are, behind any symbolic link."""
    disks: Mapping[str, Disk] = field(default_factory=dict)
    """By device."""

    def real_path(self, path: str) -> str:
        known = (directory for directory in self.real_paths if _is_within(path, directory))
        nearest = max(known, key=len, default="")
        return self.real_paths.get(nearest, "") + path.removeprefix(nearest)

    def mount_of(self, path: str) -> Mount:
        real = self.real_path(path)
        # The last one at a point hides the others.
        above = (mount for mount in reversed(self.mounts) if _is_within(real, mount.point))
        return max(above, key=lambda mount: len(mount.point), default=Mount("/"))

    def disk_of(self, path: str) -> Disk | None:
        return self.disks.get(self.mount_of(path).device)

    def has_mounts_in(self, path: str) -> bool:
        return any(_is_within(mount.point, self.real_path(path)) for mount in self.mounts)


def parse_storage(
    mounts: Iterable[str], real_paths: Mapping[str, str], disks: Iterable[str]
) -> Storage:
    storage, found = Storage(tuple(map(_mount, mounts)), real_paths), {}
    for line in disks:
        *numbers, path = line.split(" ", 5)
        block, blocks, free, inodes, free_inodes = map(int, numbers)
        disk = Disk(block * blocks, block * free, inodes, free_inodes)
        found[storage.mount_of(path).device] = disk
    return replace(storage, disks={device: disk for device, disk in found.items() if disk.size})


def _mount(line: str) -> Mount:
    device, root, point, options, access = line.split(" ")
    point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)
    kept = frozenset({*options.split(","), access} & {"ro", "noexec"})
    return Mount(point, device, kept, is_bind=root != "/" and access == "rw")


def _is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")
