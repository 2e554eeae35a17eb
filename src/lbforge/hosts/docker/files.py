"""A host's files, through Docker's archive API: no sudo, and nothing has to run."""

import io
import tarfile
import time
from collections.abc import Mapping
from pathlib import PurePosixPath

from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError, retry_pruned
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.client import retry_dropped

Tree = Mapping[str, tuple[bytes, int]]
"""Content and mode by relative path."""

_MOUNT = "/mnt"


@retry_dropped
def read_through(host: Host, container_id: str, directory: str) -> Tree:
    """The files below a directory that a container has mounted."""
    with host.docker.doing("read files"):
        response = host.docker.fetch(f"/containers/{container_id}/archive", path=directory)
        response.raise_for_status()
    tree = {}
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                tree[member.name.partition("/")[2]] = (content.read(), member.mode & 0o777)
    return tree


@retry_pruned
def read(host: Host, directory: str) -> Tree:
    with containers.mounting(host, f"{directory}:{_MOUNT}:ro") as container_id:
        return read_through(host, container_id, _MOUNT)


@retry_pruned
def contains(host: Host, directory: str, name: str) -> bool:
    with (
        containers.mounting(host, f"{directory}:{_MOUNT}:ro") as container_id,
        host.docker.doing("find a file"),
    ):
        url = f"{host.docker.base_url}/containers/{container_id}/archive"
        response = host.docker.head(url, params={"path": f"{_MOUNT}/{name}"}, timeout=30)
        if response.status_code != 404:
            response.raise_for_status()
        elif containers.inspect(host, container_id) is None:
            raise HostError(f"{host.name}: Docker could not look for {name}")
        return response.ok


@retry_pruned
@retry_dropped
def write(host: Host, directory: str, tree: Tree) -> None:
    """Add or overwrite files. Directories below `directory` are for root alone."""
    buffer = io.BytesIO()
    folders = {str(parent) for path in tree for parent in PurePosixPath(path).parents} - {"."}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for folder in sorted(folders):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o700, int(time.time())
            archive.addfile(entry)
        for path, (content, mode) in tree.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode, entry.mtime = len(content), mode, int(time.time())
            archive.addfile(entry, io.BytesIO(content))
    with (
        containers.mounting(host, f"{directory}:{_MOUNT}") as container_id,
        host.docker.doing("write files"),
    ):
        host.docker.put_archive(container_id, _MOUNT, buffer.getvalue())
