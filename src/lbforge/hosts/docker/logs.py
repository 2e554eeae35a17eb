"""A container's log as it arrives. The SDK's stream would take a broken connection for its end."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import urllib3

from lbforge.hosts.docker.containers import Container
from lbforge.hosts.errors import DroppedError
from lbforge.hosts.host import Host

_FRAME = struct.Struct(">B3xI")
_CHUNK = 64 * 1024


@dataclass(frozen=True)
class LogQuery:
    follow: bool = False
    tail: int | None = None
    since: float | None = None
    """Seconds since 1970, by the host's clock."""
    timestamps: bool = False


def stream_log(host: Host, container: Container, query: LogQuery) -> Iterator[list[str]]:
    """Whole lines of its stdout and stderr, in batches."""
    docker = host.docker
    options = {
        "stdout": "1",
        "stderr": "1",
        "follow": str(int(query.follow)),
        "timestamps": str(int(query.timestamps)),
        "tail": "all" if query.tail is None else str(query.tail),
        "since": f"{max(query.since or 0, 0):.3f}",
    }
    url = f"{docker.base_url}/v{docker.api_version}/containers/{container['Id']}/logs"
    with docker.doing("read a log"):
        silence = None if query.follow else docker.timeout
        response = docker.get(url, params=options, stream=True, timeout=silence)
        response.raise_for_status()
    with response:
        try:
            yield from lines_of_frames(response.raw.stream(_CHUNK))
        except urllib3.exceptions.HTTPError:
            raise DroppedError(f"{host.name}: the connection broke during the log") from None


def lines_of_frames(chunks: Iterator[bytes]) -> Iterator[list[str]]:
    """Docker splits a long line over several frames, and the network splits frames anywhere."""
    received = bytearray()
    unfinished: dict[int, bytes] = {}
    for chunk in chunks:
        received += chunk
        batch = []
        while len(received) >= _FRAME.size:
            stream, length = _FRAME.unpack_from(received)
            if len(received) < (end := _FRAME.size + length):
                break
            text = unfinished.get(stream, b"") + received[_FRAME.size : end]
            *lines, unfinished[stream] = text.split(b"\n")
            batch += lines
            del received[:end]
        if batch:
            yield [line.decode(errors="replace") for line in batch]
    if rest := [text.decode(errors="replace") for text in unfinished.values() if text]:
        yield rest
