"""Short-lived containers that get files from the workstation, or give it one, as a stream."""

import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from lbforge.backup.archive import CHUNK, chunks_of
from lbforge.hosts.docker import containers
from lbforge.hosts.docker.tarstream import as_stream, tar_stream
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host

INPUT = "/tmp"
MOST_LINES = 100_000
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

    def put_input(container_id: str) -> None:
        with host.docker.doing(action):
            host.docker.put_archive(container_id, INPUT, b"".join(tar_stream(given, mode=0o600)))

    return containers.run_task(
        host, action, image, command, seconds, prepare=put_input, Binds=binds
    )


def output_of(
    host: Host, action: str, image: str, command: list[str], binds: list[str]
) -> list[str]:
    """All of its lines."""
    return containers.run_task(host, action, image, command, tail=MOST_LINES, Binds=binds)


def upload(host: Host, directory: str, name: str, size: int, chunks: Iterator[bytes]) -> None:
    with (
        containers.mounting(host, f"{directory}:{_MOUNT}") as container_id,
        host.docker.doing(f"write {name}"),
    ):
        host.docker.put_archive(container_id, _MOUNT, _tar(name, size, chunks))


def download(host: Host, directory: str, name: str, target: IO[bytes]) -> None:
    with _as_tar(host, directory, name) as chunks:
        _untar(host, chunks, target)


def copy_between(source: Host, directory: str, name: str, target: Host, into: str) -> None:
    """A file or a directory, with its times and modes. The workstation keeps none of it."""
    with (
        _as_tar(source, directory, name) as chunks,
        containers.mounting(target, f"{into}:{_MOUNT}") as container_id,
        target.docker.doing(f"write {name}"),
    ):
        target.docker.put_archive(container_id, _MOUNT, chunks)


@contextmanager
def _as_tar(host: Host, directory: str, name: str) -> Iterator[Iterator[bytes]]:
    with (
        containers.mounting(host, f"{directory}:{_MOUNT}:ro") as container_id,
        host.docker.doing(f"read {name}"),
    ):
        url = f"{host.docker.base_url}/containers/{container_id}/archive"
        query = {"path": f"{_MOUNT}/{name}"}
        with host.docker.get(url, params=query, stream=True, timeout=60) as response:
            response.raise_for_status()
            yield response.iter_content(CHUNK)


def _tar(name: str, size: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o600
    yield header.tobuf()
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)


def _untar(host: Host, chunks: Iterator[bytes], target: IO[bytes]) -> None:
    try:
        with tarfile.open(fileobj=as_stream(chunks), mode="r|", bufsize=CHUNK) as archive:
            member = archive.next()
            if member is None or not member.isfile():
                raise tarfile.TarError("it is not a plain file")
            content = archive.extractfile(member)
            assert content is not None
            target.writelines(chunks_of(content))
    except tarfile.TarError as error:
        raise HostError(f"{host.name}: could not read the snapshot: {error}") from None
