"""Where snapshots are: on the etcd hosts, in a bucket, or in a file on the workstation."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from lbforge.backup.archive import Manifest
from lbforge.backup.names import Entry
from lbforge.backup.s3.bucket import Bucket
from lbforge.cache import cache_dir
from lbforge.cluster.connection import Session
from lbforge.cluster.desired.state import choose_software
from lbforge.cluster.images.obtainable import obtainable
from lbforge.config.model import Role
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import tasks
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each
from lbforge.services import backup


@dataclass(frozen=True)
class Copy:
    entry: Entry
    holder: Host | Bucket
    manifest: Manifest | None = None
    """Of a readable archive on a host. A bucket's listing has none."""

    @property
    def place(self) -> str:
        return self.holder.name if isinstance(self.holder, Host) else str(self.holder)

    def download(self, session: Session, target: IO[bytes]) -> None:
        if isinstance(self.holder, Host):
            tasks.download(self.holder, session.paths.snapshots, self.entry.file, target)
        else:
            target.writelines(self.holder.download(self.entry.file))


def in_bucket(bucket: Bucket) -> list[Copy]:
    return [Copy(entry, bucket) for entry in bucket.entries()]


def on_hosts(session: Session) -> tuple[list[Copy], list[str]]:
    """The copies, and why some hosts' are not among them. It needs no state and no cluster."""
    names = [node.name for node in session.config.with_role(Role.ETCD)]
    hosts = [session.fleet.hosts[name] for name in names if name in session.fleet.hosts]
    chosen = choose_software(session.config, session.stored_state(), refresh=False)
    image = obtainable(session, chosen).images["agent"]
    session.deliver(chosen.versions, {host.name: (image,) for host in hosts})

    copies: list[Copy] = []
    gaps = [why.message for name, why in session.fleet.unreachable.items() if name in names]
    for outcome in attempt_each(lambda host: on_host(session, host, image), hosts):
        if isinstance(outcome, LbforgeError):
            gaps.append(str(outcome))
        else:
            copies += outcome
    return copies, gaps


def on_host(session: Session, host: Host, image: str) -> list[Copy]:
    binds = [f"{session.paths.snapshots}:{backup.SNAPSHOTS}:ro"]
    lines = tasks.output_of(host, "list snapshots", image, [*backup.COMMAND, "list"], binds)
    return [
        Copy(
            Entry(found["file"], found["created"], found["size"]),
            host,
            found["manifest"] and Manifest(**found["manifest"]),
        )
        for found in map(json.loads, lines)
    ]


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    """A file with no name, so that not even a kill leaves keys behind. /tmp may be memory."""
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_dir()) as file:
            yield file
    except OSError as error:
        raise LbforgeError(
            f"cannot hold the snapshot in {cache_dir()}: {error}",
            hint="make room there, or name another directory in LBFORGE_CACHE",
        ) from None
