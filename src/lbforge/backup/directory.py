"""A host's directory of snapshots."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from lbforge.backup import database
from lbforge.backup.archive import DATABASE, Archive, Manifest, write_archive
from lbforge.backup.attachments import Attachments
from lbforge.backup.layout import PARTIAL, RESERVE_BYTES
from lbforge.backup.names import PLAIN_SUFFIX, SUFFIX, Entry, expired_rollouts
from lbforge.errors import LbforgeError, RefusedError


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def entries(self) -> list[Entry]:
        found = []
        for file in self.path.iterdir():
            with suppress(FileNotFoundError):
                if file.suffix in (SUFFIX, PLAIN_SUFFIX) and file.is_file():
                    status = file.stat()
                    found.append(Entry(file.name, int(status.st_mtime), status.st_size))
        return found

    def manifest(self, file: str) -> Manifest | None:
        """None unless there is such an archive, and it can be opened."""
        with suppress(OSError, LbforgeError), (self.path / file).open("rb") as source:
            return Archive(source).manifest
        return None

    def save(
        self,
        name: str,
        attachments: Attachments,
        snapshot: Iterable[bytes],
        now: float,
        *,
        replace: bool = False,
    ) -> None:
        """All of it, read back, or nothing: a failure leaves every other snapshot as it is."""
        manifest = Manifest(
            attachments.cluster_id,
            int(now),
            attachments.kubernetes,
            attachments.recipients,
            attachments.series,
        )
        data = database.compressed(database.checked(snapshot))
        if attachments.recipients:
            data = database.encrypted(data, attachments.recipients)
        members: dict[str, Iterable[bytes]] = {
            n: [content] for n, content in attachments.members.items()
        }
        partial, final = self.path / PARTIAL, self.path / f"{name}{SUFFIX}"
        try:
            with self._locked() as directory, closing(data):
                if final.exists() and not replace:
                    raise RefusedError(f"there is a snapshot {name} already")
                try:
                    partial.touch(0o600)
                    with partial.open("wb") as target:
                        write_archive(target, manifest, members | {DATABASE: self._sparing(data)})
                        target.flush()
                        os.fsync(target.fileno())
                    _read_back(partial)
                    os.utime(partial, (now, now))
                    partial.replace(final)
                    os.fsync(directory)
                finally:
                    partial.unlink(missing_ok=True)
        except OSError as error:
            raise LbforgeError(f"cannot write the snapshot: {error.strerror}") from None

    def expire_rollouts(self, series: str, now: float) -> None:
        manifests = {entry: self.manifest(entry.file) for entry in self.entries()}
        own = (entry for entry, found in manifests.items() if found and found.series == series)
        for entry in expired_rollouts(own, now):
            self.delete(entry.file)

    def delete(self, file: str) -> None:
        (self.path / file).unlink(missing_ok=True)

    def _sparing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if shutil.disk_usage(self.path).free - len(chunk) < RESERVE_BYTES:
                raise LbforgeError(
                    f"the disk is full: a snapshot must leave {RESERVE_BYTES >> 20} MiB free"
                )
            yield chunk

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """One writer at a time, who may therefore overwrite what a killed one left."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self.path.chmod(0o700)
            yield descriptor
        finally:
            os.close(descriptor)


def _read_back(path: Path) -> None:
    with path.open("rb") as written:
        if sys.platform == "linux":  # From the disk, not from the page cache.
            os.posix_fadvise(written.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        Archive(written).verify()
