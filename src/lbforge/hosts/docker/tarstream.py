"""A tar archive as a stream of chunks, so that it need not be held in memory."""

import io
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from lbforge.errors import LbforgeError

CHUNK = 256 * 1024


def tar_stream(members: Mapping[str, bytes | Path], mode: int = 0o755) -> Iterator[bytes]:
    """Members carry no owner or time, so equal contents hit the builder's cache."""
    for name, content in members.items():
        header = tarfile.TarInfo(name)
        header.mode = mode
        if isinstance(content, bytes):
            header.size = len(content)
            yield header.tobuf() + content
        else:
            try:
                with content.open("rb") as file:
                    header.size = content.stat().st_size
                    yield header.tobuf()
                    while chunk := file.read(CHUNK):
                        yield chunk
            except OSError as error:
                raise LbforgeError(f"cannot read {content}: {error.strerror}") from error
        if padding := -header.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def as_stream(chunks: Iterator[bytes]) -> IO[bytes]:
    """For `tarfile`'s stream mode and for `copyfileobj`, which take pieces of any size."""

    class Stream(io.RawIOBase):
        def read(self, size: int = -1) -> bytes:
            return next(chunks, b"")

    return cast(IO[bytes], Stream())
