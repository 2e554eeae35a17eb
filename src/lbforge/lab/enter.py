"""`lab exec`: become a command that runs on a host or on the workstation."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from lbforge.errors import InputError
from lbforge.lab.cgroups import is_v2
from lbforge.lab.layout import Host
from lbforge.lab.record import KUBECONFIG, Lab
from lbforge.lab.system import SYSTEM_PATH, programs, require_root
from lbforge.lab.vm import ssh_command

WHOLE_HOST = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--root", "--wd")


def enter(directory: Path, host: str | None, command: Sequence[str]) -> NoReturn:
    require_root()
    lab = Lab.load(directory)
    if host is None:
        _on_workstation(lab, command)
    _on_host(lab, lab.host(host), command)


def _on_workstation(lab: Lab, command: Sequence[str]) -> NoReturn:
    init = lab.running_workstation()
    lab.visitors.join()
    environment = {
        **os.environ,
        "PATH": f"{lab.programs.resolve()}:{os.environ.get('PATH', SYSTEM_PATH)}",
        "KUBECONFIG": str(lab.directory / KUBECONFIG),
    }
    _nsenter([f"--target={init.pid}", "--net", "--", *command], environment)


def _on_host(lab: Lab, host: Host, command: Sequence[str]) -> NoReturn:
    workstation = lab.running_workstation()
    machine = lab.machine(host.name)
    if not (init := machine.init()):
        raise InputError(f"{host.name} is powered off", hint="power it on with `lbforge lab start`")
    environment = {"PATH": SYSTEM_PATH, "HOME": "/root", "TERM": os.environ.get("TERM", "dumb")}
    if host.vm:
        machine.cgroup.join()
        os.chdir(lab.ssh_key.parent)
        command = ["env", "-i", *map("=".join, environment.items()), *command]
        ssh = ssh_command(host, lab.ssh_key, command, terminal=all(map(os.isatty, (0, 1, 2))))
        _nsenter([f"--target={workstation.pid}", "--net", "--", *ssh], environment)
    (machine.cgroup.child("init.scope") if is_v2() else machine.cgroup).join()
    os.umask(0o022)
    _nsenter([f"--target={init.pid}", *WHOLE_HOST, "--", *command], environment)


def _nsenter(arguments: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    (nsenter,) = programs("nsenter")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(nsenter, [nsenter, *arguments], environment)
