"""Short-lived containers that get files from the workstation, or give it one, as a stream."""

import io
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from lbforge.backup.archive import CHUNK, chunks_of
from lbforge.hosts import containers
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host

INPUT = "/tmp"
_LABELS = {containers.TEMPORARY_LABEL: "true"}
_MOUNT = "/mnt"


def run_with_input(
    host: Host,
    action: str,
    image: str,
    command: list[str],
    binds: list[str],
    given: Mapping[str, bytes],
    seconds: int,
) -> list[str]:
    """Returns its last lines. The files in `given` are in INPUT, and go with the container."""
    settings = {
        "NetworkMode": "host",
        "LogConfig": {"Type": "json-file"},
        "SecurityOpt": ["label=disable"],
        "Binds": binds,
    }
    body = {"Image": image, "Entrypoint": command, "Labels": _LABELS, "HostConfig": settings}
    created = containers.create(host, containers.temporary_name(), body)
    with containers.removing(host, created), host.docker.doing(action):
        for name, content in given.items():
            tar = b"".join(_tar(name, len(content), chunks_of(io.BytesIO(content))))
            host.docker.put_archive(created, INPUT, tar)
        containers.start(host, created)
        status = host.docker.wait(created, timeout=seconds)["StatusCode"]
        lines = containers.log_lines(host, created, 10)
        if status != 0:
            raise HostError(f"{host.name}: could not {action}", details=lines)
        return lines


def upload(host: Host, directory: str, name: str, size: int, chunks: Iterator[bytes]) -> None:
    with _window(host, f"{directory}:{_MOUNT}") as window, host.docker.doing(f"write {name}"):
        host.docker.put_archive(window, _MOUNT, _tar(name, size, chunks))


def download(host: Host, directory: str, name: str, target: IO[bytes]) -> None:
    with _window(host, f"{directory}:{_MOUNT}:ro") as window, host.docker.doing(f"read {name}"):
        url = f"{host.docker.base_url}/containers/{window}/archive"
        query = {"path": f"{_MOUNT}/{name}"}
        with host.docker.get(url, params=query, stream=True, timeout=60) as response:
            response.raise_for_status()
            _untar(host, response.iter_content(CHUNK), target)


@contextmanager
def _window(host: Host, bind: str) -> Iterator[str]:
    created = containers.create_inert(host, containers.temporary_name(), _LABELS, [bind])
    with containers.removing(host, created):
        yield created


def _tar(name: str, size: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o600
    yield header.tobuf()
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)


def _untar(host: Host, chunks: Iterator[bytes], target: IO[bytes]) -> None:
    class Stream(io.RawIOBase):
        def read(self, size: int = -1) -> bytes:
            return next(chunks, b"")  # A tar stream takes pieces of any size.

    try:
        with tarfile.open(fileobj=Stream(), mode="r|", bufsize=CHUNK) as archive:
            member = archive.next()
            if member is None or not member.isfile():
                raise tarfile.TarError("it is not a plain file")
            content = archive.extractfile(member)
            assert content is not None
            target.writelines(chunks_of(content))
    except tarfile.TarError as error:
        raise HostError(f"{host.name}: could not read the snapshot: {error}") from None
