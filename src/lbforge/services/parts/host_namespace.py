"""What containerd and kubelet share: both run in the host's mount namespace."""

from dataclasses import replace

from lbforge.config.paths import PROGRAMS, RUNTIME
from lbforge.services.process import FILES, Process, script_file


def files_directory(program: str) -> str:
    """Where the program finds its files, on the host."""
    return f"{RUNTIME}/files/{program}"


def payload_of(image: str) -> str:
    """The directory under PROGRAMS that the image's programs are copied to."""
    return image.removeprefix("lbforge/").replace(":", "-")


def on_host(process: Process) -> Process:
    return replace(
        process,
        command=(f"{FILES}/on-host", *process.command),
        files={**process.files, "on-host": script_file("on-host.sh")},
        environment=(f"LBFORGE_PAYLOAD={payload_of(process.image)}", *process.environment),
        binds=(f"{PROGRAMS}:{PROGRAMS}", f"{RUNTIME}/files:{RUNTIME}/files", *process.binds),
        privileged=True,
        in_host_namespaces=True,
    )
