"""`lab exec`: become a command that runs on a host or on the workstation."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from lbforge.errors import InputError
from lbforge.lab.cgroups import is_v2
from lbforge.lab.record import KUBECONFIG, Lab
from lbforge.lab.system import SYSTEM_PATH, programs, require_root

WHOLE_HOST = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--root", "--wd")


def enter(directory: Path, host: str | None, command: Sequence[str]) -> NoReturn:
    require_root()
    lab = Lab.load(directory)
    if host is None:
        _on_workstation(lab, command)
    _on_host(lab, lab.host(host).name, command)


def _on_workstation(lab: Lab, command: Sequence[str]) -> NoReturn:
    init = lab.running_workstation()
    lab.visitors.join()
    environment = {
        **os.environ,
        "PATH": f"{lab.programs.resolve()}:{os.environ.get('PATH', SYSTEM_PATH)}",
        "KUBECONFIG": str(lab.directory / KUBECONFIG),
    }
    _nsenter([f"--target={init.pid}", "--net", "--", *command], environment)


def _on_host(lab: Lab, name: str, command: Sequence[str]) -> NoReturn:
    lab.running_workstation()
    machine = lab.machine(name)
    if not (init := machine.init()):
        raise InputError(f"{name} is powered off", hint="power it on with `lbforge lab start`")
    (machine.cgroup.child("init.scope") if is_v2() else machine.cgroup).join()
    environment = {"PATH": SYSTEM_PATH, "HOME": "/root", "TERM": os.environ.get("TERM", "dumb")}
    os.umask(0o022)
    _nsenter([f"--target={init.pid}", *WHOLE_HOST, "--", *command], environment)


def _nsenter(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    (nsenter,) = programs("nsenter")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(nsenter, [nsenter, *arguments], environment)
