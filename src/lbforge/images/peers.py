"""Images from one host's Docker into another's, with nothing but `sh` and Docker's client.

The source is not trusted. The receiver builds a `docker load` archive whose headers, configs and
manifest come from the workstation, and takes only the layers' content from the source. It stops
at the first layer that fails its checksum, and so before the manifest, without which Docker
neither unpacks nor tags anything.
"""

import secrets
import shlex
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path, PurePosixPath

from paramiko import Channel

from lbforge.hosts.docker import containers
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.routes import host_and_port
from lbforge.hosts.ssh.transport import BROKEN
from lbforge.images import layer_server, store
from lbforge.images.engine import SILENCE
from lbforge.images.store import CachedImage

PORT = 6453
PROBE_SECONDS = 5
START_SECONDS = 45
LIFETIME_SECONDS = 1800
# A source holds its images twice more while it serves. That must not take it to the share of
# free disk at which a kubelet, by default, evicts pods.
SERVING_BYTES = 3 << 30
EVICTION_SHARE = 0.15


@dataclass(frozen=True)
class Source:
    """A host that is listening."""

    name: str
    address: str
    port: int
    token: str = field(repr=False)
    channel: Channel

    @property
    def variables(self) -> dict[str, str]:
        return {"token": self.token, "source": host_and_port(self.address, self.port)}

    def fill(self, uploads: Sequence[CachedImage] = ()) -> None:
        """From its Docker, or with `uploads` if it was started for no image. Probe it first."""
        layers = {layer for image in uploads for layer in image.layers}
        members = {layer_server.PACKED + store.checksum_of(layer): layer for layer in layers}
        with _talking_to(self.name):
            self.channel.sendall(b"\n")
            for chunk in tar_stream(members) if members else ():
                self.channel.sendall(chunk)
            _await(self.name, self.channel, "ready")


def has_room(host: Host) -> bool:
    """Where Docker keeps its data, or in the nearest directory above that the user may look at."""
    root = PurePosixPath(host.info.get("DockerRootDir") or "/")
    script = 'df -Pk "$@" 2>/dev/null | { read -r _; read -r _ size _ free _; echo $size $free; }'
    match host.ssh.run_script(script, [*map(str, (root, *root.parents))]).split():
        case [size, free] if size.isdigit() and free.isdigit():
            return (int(free) - EVICTION_SHARE * int(size)) * 1024 >= SERVING_BYTES
    return False


@contextmanager
def serving(
    host: Host,
    address: str,
    python_image: str,
    images: Iterable[str],
    *,
    port: int = PORT,
    start_seconds: float = START_SECONDS,
    lifetime_seconds: int = LIFETIME_SECONDS,
) -> Iterator[Source]:
    token, name = secrets.token_hex(32), containers.temporary_name()
    program = files(__package__).joinpath("layer_server.py").read_text()
    server = [name, f"{containers.TEMPORARY_LABEL}=true", python_image, "-I", "-c", program]
    server += [address, str(port), str(lifetime_seconds)]
    call = f"saved {shlex.join(images)} | serve {shlex.join(server)}"
    with _start(host, call, token=token) as channel, containers.removing(host, name):
        with _talking_to(host.name):
            # A host that cannot start a container must not hold up those that need no help.
            channel.settimeout(start_seconds)
            _await(host.name, channel, "listening")
            channel.settimeout(SILENCE)
        yield Source(host.name, address, port, token, channel)


def probe(host: Host, source: Source, seconds: int = PROBE_SECONDS) -> None:
    call = f"ask {seconds} {layer_server.PROBE} | wc -c"
    lines = _run(host, call, SILENCE, **source.variables)
    if lines[-1:] != [str(layer_server.PROBE_BYTES)]:
        reason = lines[-2].rpartition(": ")[2] if lines[:-1] else "no answer"
        where = f"{source.name} on TCP port {source.port}"
        raise HostError(f"{host.name} cannot reach {where} ({reason})")


def receive(
    host: Host, source: Source, images: Sequence[CachedImage], *, packed: bool = False
) -> None:
    """`packed` is for a source that was filled with uploads."""
    archive = " && ".join([*_archive_commands(images, packed), "echo verified >&2"])
    call = f"{{ {archive}; }} | docker load --quiet && echo loaded"
    lines = _run(host, call, LIFETIME_SECONDS, **source.variables)
    if not {"verified", "loaded"} <= {*lines}:
        reason = next((line for line in lines if line != "verified"), "the transfer broke off")
        raise HostError(f"{host.name} got no images from {source.name} ({reason})")


def save_into(host: Host, reference: str, container: str, directory: str) -> None:
    """Unpacks the output of `docker save` in a container of the same host."""
    place = shlex.quote(f"{container}:{directory}")
    save = f"docker save {shlex.quote(reference)} && echo saved >&2"
    lines = _run(host, f"{{ {save}; }} | docker cp - {place} && echo copied")
    if not {"saved", "copied"} <= {*lines}:
        raise HostError(f"{host.name}: could not save {reference}", details=lines)


def _archive_commands(images: Sequence[CachedImage], packed: bool) -> Iterator[str]:
    # containerd resumes a broken import by the member's name, so that must be ours alone.
    members = store.load_archive(images, layer_suffix=".tgz" if packed else ".tar")
    for name, layer in members.items():
        if isinstance(layer, Path):
            header = tarfile.TarInfo(name)
            # Never the source's word: with a larger size, a short layer would shift the headers.
            header.size = layer.stat().st_size if packed else store.unpacked_size(layer)
            digest = store.checksum_of(layer) if packed else store.digest_of(layer)
            yield _printing(header.tobuf())
            yield f"layer {SILENCE} {digest} {header.size}"
            yield _printing(bytes(-header.size % tarfile.BLOCKSIZE))
    rest = {name: content for name, content in members.items() if isinstance(content, bytes)}
    yield _printing(b"".join(tar_stream(rest)))


def _printing(data: bytes) -> str:
    return "printf '" + "".join(f"\\{byte:o}" for byte in data) + "'"


@contextmanager
def _start(host: Host, call: str, **variables: str) -> Iterator[Channel]:
    variables["socket"] = host.node.docker_socket
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [files(__package__).joinpath("peers.sh").read_text(), f"{call}; exit\n"]
    channel = host.ssh.start(["sh", "-s"])
    try:
        channel.settimeout(SILENCE)
        with _talking_to(host.name):
            channel.sendall("\n".join(lines).encode())
        yield channel
    finally:
        with suppress(*BROKEN):
            channel.close()


def _run(host: Host, call: str, seconds: int = SILENCE, **variables: str) -> list[str]:
    with _start(host, call, **variables) as channel, _talking_to(host.name):
        channel.settimeout(seconds)
        return list(_lines(channel))


def _await(name: str, channel: Channel, word: str) -> None:
    said: list[str] = []
    for line in _lines(channel):
        if line == word:
            return
        if line == "ended":
            break
        said.append(line)
    raise HostError(f"{name} cannot serve images ({said[0] if said else 'its server ended'})")


def _lines(channel: Channel) -> Iterator[str]:
    for raw in channel.makefile("rb"):
        if (line := raw.decode(errors="replace").strip()) and not line.startswith("WARNING"):
            yield line


@contextmanager
def _talking_to(name: str) -> Iterator[None]:
    try:
        yield
    except BROKEN as error:
        raise HostError(f"{name}: SSH broke off ({str(error) or 'no answer'})") from None
