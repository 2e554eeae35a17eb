"""What a virtual machine boots from: the disk that all of them share, and an initrd of its own."""

import io
import lzma
import tarfile
from collections.abc import Mapping
from pathlib import Path

from lbforge.lab.machine import SCRIPTS
from lbforge.lab.system import locked, remove_tree, run, write_file

SIZE = "32G"
BOOT_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "ext4")


def shared_disk(tree: Path) -> Path:
    """A sparse file beside the tree, made on first use. Nothing may write to it."""
    disk = tree.with_name("disk.raw")
    with locked(tree.parent):
        if not disk.exists():
            draft = disk.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            # Left for later, the inode tables would be zeroed by every guest, into its overlay.
            make = ("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", tree, draft, SIZE)
            run("make the virtual machines' disk", *make, timeout=1800)
            draft.rename(disk)
    return disk


def kernel(tree: Path) -> Path:
    return max(tree.glob("boot/vmlinuz-*"))


def make_initrd(tree: Path, files: Mapping[str, str | bytes], initrd: Path) -> None:
    """It mounts the disk and, at the first boot, writes `files` there. Debian's own takes long."""
    content: dict[str, str | bytes] = {
        "init": (SCRIPTS / "vm-initrd.sh").read_text(),
        "busybox": (tree / "usr/bin/busybox").read_bytes(),
        "files.tar": _archive(files),
    }
    for position, module in enumerate(_boot_modules(tree)):
        content[f"{position:02}.ko"] = lzma.decompress(module.read_bytes())
    stage = initrd.with_suffix(".stage")
    for name, data in content.items():
        write_file(stage / name, data, 0o755)
    pack = ("/busybox", "cpio", "-o", "-H", "newc", "-F", "initrd")
    run("pack an initrd", "chroot", stage, *pack, stdin="".join(f"{name}\n" for name in content))
    (stage / "initrd").rename(initrd)
    remove_tree(stage)


def _boot_modules(tree: Path) -> list[Path]:
    """In the order of loading, and without those that are built in."""
    version = kernel(tree).name.removeprefix("vmlinuz-")
    ask = ("modprobe", f"--set-version={version}", "--show-depends", "--all", *BOOT_MODULES)
    lines = map(str.split, run("list the kernel's modules", "chroot", tree, *ask).splitlines())
    return list(dict.fromkeys(tree / path[1:] for verb, path, *_ in lines if verb == "insmod"))


def _archive(files: Mapping[str, str | bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
