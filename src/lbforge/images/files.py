"""Writing to the cache so that neither a second process nor a kill leaves half an entry."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lbforge.cache import cache_dir
from lbforge.errors import LbforgeError

CHUNK = 256 * 1024
_ABANDONED_AFTER = 24 * 3600


@contextmanager
def scratch() -> Iterator[Path]:
    """A private directory on the cache's file system, from which files can be renamed."""
    parent = cache_dir() / "scratch"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for leftover in parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=parent) as directory:
            yield Path(directory)
    except OSError as error:
        raise LbforgeError(
            f"cannot write to the cache in {cache_dir()}: {error}",
            hint="make room there, or name another directory in LBFORGE_CACHE",
        ) from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def publish_sealed(finished: Path, directory: Path, name: str) -> Path:
    """Publish as NAME.<its SHA-256>: one rename then stores both the file and its checksum."""
    destination = directory / f"{name}.{sha256_of(finished)}"
    with finished.open("r+b") as file:  # Windows flushes only what is open for writing.
        os.fsync(file.fileno())
    directory.mkdir(parents=True, exist_ok=True)
    finished.replace(destination)
    return destination


def sealed(directory: Path, name: str, *, verify: bool = True) -> Iterator[Path]:
    """The files published under this name. One that fails its checksum is deleted instead."""
    for path in sorted(directory.glob(f"{name}.{'?' * 64}")):
        with suppress(OSError):
            if not verify or sha256_of(path) == path.name[-64:]:
                yield path
            else:
                path.unlink()


def find_sealed(directory: Path, name: str, *, verify: bool = True) -> Path | None:
    return next(sealed(directory, name, verify=verify), None)
