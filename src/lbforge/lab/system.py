"""What the lab needs from the machine it runs on: root, a few programs, locks and patience."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lbforge.errors import InputError, LbforgeError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
PACKAGE_OF = {
    "ip": "iproute2",
    "mkfs.ext4": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "nsenter": "util-linux",
    "qemu-img": "qemu-utils",
    "qemu-system-x86_64": "qemu-system-x86",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "unshare": "util-linux",
}


def require_root() -> None:
    if sys.platform != "linux":
        raise InputError("the lab needs Linux: its hosts are namespaces of this machine's kernel")
    if os.geteuid() != 0:
        raise InputError(
            "the lab needs root: it makes namespaces, mounts and cgroups",
            hint="run the command again as root",
        )


def architecture() -> str:
    machine = os.uname().machine
    if machine not in ARCHITECTURES:
        raise InputError(f"the lab runs on {' and '.join(ARCHITECTURES)}, not on {machine}")
    return ARCHITECTURES[machine]


def programs(*names: str, search: str = SYSTEM_PATH) -> list[str]:
    """The path of each program, or one error that names every missing package."""
    paths = {name: shutil.which(name, path=search) for name in names}
    if missing := [name for name, path in paths.items() if path is None]:
        packages = sorted({PACKAGE_OF[name] for name in missing})
        raise InputError(
            f"the lab needs programs that are not installed: {', '.join(missing)}",
            hint=f"run `apt-get install {' '.join(packages)}`",
        )
    return [path for path in paths.values() if path]


def run(purpose: str, *command: str | Path, stdin: str = "", timeout: float = 120) -> str:
    """The command's output; a failure says that it could not `purpose`. Dies with its caller."""
    environment = {**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}
    try:
        done = subprocess.run(
            ["setpriv", "--pdeathsig", "KILL", *command],
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=timeout,
            umask=0o022,
        )
    except subprocess.TimeoutExpired:
        raise LbforgeError(f"could not {purpose} in {timeout:.0f} s") from None
    except OSError as error:
        raise LbforgeError(f"could not {purpose}: {error}") from error
    if done.returncode != 0:
        raise LbforgeError(f"could not {purpose}", details=done.stderr.splitlines()[-10:])
    return done.stdout


@contextmanager
def locked(directory: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock a directory until the block or the process ends. Yields whether it got the lock."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, mode)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)


def made_once(result: Path, make: Callable[[Path], None]) -> Path:
    """`result`, which `make` first creates under another name if it is missing."""
    if not result.exists():
        result.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(result.parent):
            if not result.exists():
                draft = result.with_name("draft")
                remove_tree(draft)
                make(draft)
                draft.rename(result)
    return result


def eventually(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Write atomically, with exactly this mode whatever the umask."""
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir(exist_ok=True)
            parent.chmod(0o755)
    draft = path.with_name(f".{path.name}.draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content.encode() if isinstance(content, str) else content)
    draft.replace(path)


def remove_tree(path: Path) -> None:
    # Unlike shutil.rmtree, this never follows a mount that someone left inside.
    run(f"remove {path}", "rm", "-rf", "--one-file-system", "--", path, timeout=600)
