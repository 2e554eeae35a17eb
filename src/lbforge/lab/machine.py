"""One machine made of namespaces: a lab host, the lab's workstation or the image builder."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lbforge.errors import LbforgeError
from lbforge.lab.cgroups import Cgroup
from lbforge.lab.process import Process
from lbforge.lab.system import SYSTEM_PATH, eventually, programs, remove_tree, run, write_file

SCRIPTS = Path(__file__).with_name("scripts")
BOOT_SECONDS = 120


class Machine(NamedTuple):
    name: str
    directory: Path
    cgroup: Cgroup

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @property
    def console(self) -> Path:
        return self.directory / "console.log"

    def init(self) -> Process | None:
        """The machine's first process, while it is powered on."""
        return Process.recorded(self.directory / "init.pid")

    def installed_from(self) -> Path | None:
        link = self.directory / "tree"
        return link.readlink() if link.exists() else None

    def tree(self) -> Path:
        if tree := self.installed_from():
            return tree
        raise LbforgeError(
            f"{self.name}: its install was interrupted, or its Debian tree has left the cache",
            hint="run `lbforge lab up` again",
        )

    def install(self, tree: Path, files: Mapping[str, str | bytes]) -> None:
        """Replace the disk with a copy of `tree`, plus `files` by their path in the machine."""
        (self.directory / "tree").unlink(missing_ok=True)
        remove_tree(self.directory)
        self.directory.mkdir(mode=0o700, parents=True)
        self._write_disk(tree, files)
        (self.directory / "tree").symlink_to(tree)

    def _write_disk(self, tree: Path, files: Mapping[str, str | bytes]) -> None:
        for empty in ("root/usr", "root/dev", "usr", "usr.work"):
            (self.directory / empty).mkdir(parents=True)
        copied = [entry for entry in tree.iterdir() if entry.name not in ("usr", "dev")]
        run(f"install {self.name}", "cp", "-a", "--", *copied, self.root)
        for visible in (self.root, self.directory / "usr"):
            visible.chmod(0o755)
        for path, content in files.items():
            write_file(self.root / path.lstrip("/"), content)

    @contextmanager
    def booted(self, script: str, plug_in: Callable[[Process], None] | None) -> Iterator[Process]:
        """Power on with `script` as init. Its standard input closes when the block ends.

        With `plug_in` the machine has a network namespace, which that sets up before anything
        runs in it. Without, it shares the caller's network.
        """
        unshare, _ = programs("unshare", "mount")
        namespaces = ["--mount", "--pid", "--uts", "--ipc", "--cgroup"]
        namespaces += ["--net"] if plug_in else []
        boot = ["setsid", "--fork", "/bin/sh", str(SCRIPTS / "boot.sh"), str(self.tree())]
        for source, name in ((script, "init.sh"), ("services.sh", "services.sh")):
            write_file(self.root / "etc/lab" / name, (SCRIPTS / source).read_text())
        self.cgroup.create()
        with self.console.open("ab") as console:
            launcher = subprocess.Popen(
                [*self.cgroup.launcher(), unshare, *namespaces, *boot],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=console,
                cwd=self.directory,
                env={"PATH": SYSTEM_PATH},
                umask=0o022,
            )
        assert launcher.stdin
        assert launcher.stdout
        with launcher:
            pid = launcher.stdout.readline()
            launcher.wait()
            init = Process.of(int(pid)) if pid else None
            if init is None:
                raise self.failure("could not get namespaces of its own")
            init.record(self.directory / "init.pid")
            if plug_in:
                plug_in(init)
            with suppress(BrokenPipeError):  # the wait below reports it
                launcher.stdin.write(b"\n")
            self.wait_until_ready(BOOT_SECONDS)
            yield init

    def is_ready(self) -> bool:
        init = self.init()
        return init is not None and os.access(f"/proc/{init.pid}/root/run/lab/ready", os.F_OK)

    def wait_until_ready(self, seconds: int) -> None:
        if not eventually(lambda: self.is_ready() or not self.init(), seconds):
            raise self.failure(f"did not finish booting in {seconds} s")
        if not self.init():
            raise self.failure("failed to boot")

    def failure(self, what: str) -> LbforgeError:
        lines = self.console.read_text(errors="replace").splitlines()
        return LbforgeError(f"{self.name}: {what}", details=lines[-8:], hint=f"see {self.console}")
