"""Containers that run and do nothing, because `docker system prune` removes all others."""

import struct

from lbforge.hosts.docker import containers
from lbforge.hosts.docker.containers import Container
from lbforge.hosts.docker.tarstream import tar_stream
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host

_PROGRAM = "lbforge-idle"
# A bare host has no image with `sleep`, and an image of the user's choice need not have one.
# So these few instructions are brought along, each with its ELF machine number.
_CODE = {
    # mov eax, 34 (pause); syscall; jmp to the start
    "x86_64": (62, bytes.fromhex("b822000000 0f05 ebf7")),
    # mov x0 to x3, 0; mov x8, 73 (ppoll); svc 0; b to the start
    "aarch64": (
        183,
        bytes.fromhex("000080d2 010080d2 020080d2 030080d2 280980d2 010000d4 faffff17"),
    ),
}
_ADDRESS, _HEADER, _SEGMENT = 0x400000, 64, 56


def idle_body(image: str, **config: object) -> Container:
    """The program ignores any `Cmd` and `Env`."""
    return {
        "Image": image,
        "Entrypoint": [f"/{_PROGRAM}"],
        "User": "65535:65535",
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "NetworkMode": "none",
            "CapDrop": ["ALL"],
            "LogConfig": {"Type": "none"},
            "RestartPolicy": {"Name": "unless-stopped"},
        },
        **config,
    }


def start_idle(host: Host, container_id: str) -> None:
    if (architecture := host.info["Architecture"]) not in _CODE:
        raise HostError(f"{host.name}: lbforge does not run on {architecture}")
    archive = b"".join(tar_stream({_PROGRAM: program_for(architecture)}, mode=0o755))
    with containers.noticing_prune(host, container_id):
        with host.docker.doing("write a file"):
            host.docker.put_archive(container_id, "/", archive)
        containers.start(host, container_id)


def program_for(architecture: str) -> bytes:
    """A static ELF executable of one segment, which is readable and executable."""
    machine, code = _CODE[architecture]
    start, size = _ADDRESS + _HEADER + _SEGMENT, _HEADER + _SEGMENT + len(code)
    header = struct.pack("<HHIQQQIHHH6x", 2, machine, 1, start, _HEADER, 0, 0, _HEADER, _SEGMENT, 1)
    segment = struct.pack("<IIQQQQQQ", 1, 5, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)
    return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + header + segment + code
