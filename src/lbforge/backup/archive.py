"""Format 1 of the archive: a zip file with a manifest that holds every other member's checksum.

Encryption is member by member, so an archive can be listed and checked without its key, and a
host can add a state file that it cannot read. New members and manifest keys may be added; all
else is a new format.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import IO

from lbforge.backup.names import first_series
from lbforge.errors import LbforgeError, RefusedError

FORMAT_VERSION = 1
CHUNK = 256 * 1024
MANIFEST = "manifest.json"
DATABASE = "etcd.db.gz"
STATE = "cluster.lbstate"
CONFIG = "cluster.yml"
_MANIFEST_BYTES = 1 << 20
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class DamagedError(LbforgeError):
    """Not what was written, or never an archive."""


@dataclass(frozen=True)
class Manifest:
    cluster_id: str
    created: int
    """In seconds since 1970, by the clock of the host that took it."""
    kubernetes: str
    recipients: list[str]
    """The age public keys that every member is encrypted to, if any."""
    series: str

    def member(self, name: str) -> str:
        return f"{name}.age" if self.recipients else name


def write_archive(
    target: IO[bytes], manifest: Manifest, members: Mapping[str, Iterable[bytes]]
) -> None:
    """`members` are encrypted already, if the manifest says so."""
    checksums = {}
    with zipfile.ZipFile(target, "w") as archive:
        for name, chunks in members.items():
            digest = hashlib.sha256()
            with archive.open(_private(manifest.member(name)), "w", force_zip64=True) as member:
                for chunk in chunks:
                    digest.update(chunk)
                    member.write(chunk)
            checksums[manifest.member(name)] = digest.hexdigest()
        document = {"format_version": FORMAT_VERSION, **asdict(manifest), "sha256": checksums}
        archive.writestr(_private(MANIFEST), json.dumps(document, indent=2) + "\n")


def _private(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100600 << 16
    return entry


class Archive:
    def __init__(self, source: IO[bytes]) -> None:
        with _reading("it is cut short, or is not an archive"):
            self._zip = zipfile.ZipFile(source)
        if MANIFEST not in self._zip.namelist():
            raise DamagedError(f"it has no {MANIFEST}, so lbforge did not write it")
        with _reading(f"{MANIFEST} cannot be read"), self._zip.open(MANIFEST) as member:
            document = json.loads(member.read(_MANIFEST_BYTES))
        try:
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise RefusedError(
                    f"the archive has format {version}; this lbforge reads up to {FORMAT_VERSION}",
                    hint="use the newer lbforge that wrote it",
                )
            document.setdefault("series", first_series(document["cluster_id"]))
            self.manifest = Manifest(**{f.name: document[f.name] for f in fields(Manifest)})
            self._checksums = dict(document["sha256"])
        except (KeyError, TypeError, ValueError):
            raise DamagedError(f"{MANIFEST} is incomplete") from None

    def verify(self) -> None:
        """Needs no key."""
        for name in sorted({*self._checksums, *map(self.manifest.member, (DATABASE, STATE))}):
            if name not in self._zip.namelist():
                raise DamagedError(f"{name} is missing")
            with _reading(f"{name} cannot be read"), self._zip.open(name) as member:
                digest = hashlib.sha256()
                for chunk in chunks_of(member):
                    digest.update(chunk)
            if digest.hexdigest() != self._checksums.get(name):
                raise DamagedError(f"{name} does not match its checksum")

    def open(self, name: str) -> IO[bytes]:
        """As it is stored: still encrypted, if it is."""
        return self._zip.open(self.manifest.member(name))


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK):
        yield chunk


@contextmanager
def _reading(failure: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise DamagedError(f"{failure} ({error})") from None
