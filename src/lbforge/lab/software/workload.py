"""The file system of the lab's busybox image."""

import io
import re
import tarfile
from pathlib import Path

from lbforge.lab.system import run

TEXT_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
}
DIRECTORY_MODES = {"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777, "var": 0o755}


def busybox_layer(tree: Path) -> bytes:
    """Debian's dynamic busybox with its libraries: the static one crashes on a name lookup."""

    def inside(*command: str) -> str:
        return run("read busybox from the Debian tree", "chroot", tree, *command)

    libraries = re.findall(r"(/\S+) \(0x", inside("ldd", "/usr/bin/busybox"))
    real_paths = inside("realpath", *libraries).split()
    programs = {"/bin/busybox": "/usr/bin/busybox", **dict(zip(libraries, real_paths, strict=True))}

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:

        def add(name: str, kind: bytes, mode: int, content: bytes = b"", link: str = "") -> None:
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(content), link
            archive.addfile(entry, io.BytesIO(content))

        for name, mode in DIRECTORY_MODES.items():
            add(name, tarfile.DIRTYPE, mode)
        for name, text in TEXT_FILES.items():
            add(name, tarfile.REGTYPE, 0o644, text.encode())
        for name, source in programs.items():
            add(name[1:], tarfile.REGTYPE, 0o755, (tree / source[1:]).read_bytes())
        for applet in sorted(set(inside("busybox", "--list").split()) - {"busybox"}):
            add(f"bin/{applet}", tarfile.SYMTYPE, 0o777, link="busybox")
    return layer.getvalue()
