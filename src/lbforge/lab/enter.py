"""`lab exec`: become a command that runs on a host or on the workstation."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from lbforge.errors import InputError
from lbforge.lab.cgroups import Cgroup, is_v2
from lbforge.lab.layout import Host
from lbforge.lab.record import KUBECONFIG, Lab
from lbforge.lab.system import SYSTEM_PATH, programs, require_root
from lbforge.lab.vm import ssh_command

WHOLE_HOST = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--root", "--wd")


class Entry(NamedTuple):
    """How to start a process so that a command runs inside a lab."""

    cgroup: Cgroup
    command: list[str]
    environment: dict[str, str]
    directory: Path | None = None


def enter(directory: Path, host: str | None, command: Sequence[str]) -> NoReturn:
    require_root()
    terminal = all(map(os.isatty, (0, 1, 2)))
    entry = entry_to(Lab.load(directory), host, command, terminal=terminal)
    entry.cgroup.join()
    if entry.directory:
        os.chdir(entry.directory)
    if host is not None:
        os.umask(0o022)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(entry.command[0], entry.command, entry.environment)


def entry_to(lab: Lab, host: str | None, command: Sequence[str], *, terminal: bool) -> Entry:
    if host is None:
        return _to_workstation(lab, command)
    return _to_host(lab, lab.host(host), command, terminal)


def _to_workstation(lab: Lab, command: Sequence[str]) -> Entry:
    environment = {
        **os.environ,
        "PATH": f"{lab.programs.resolve()}:{os.environ.get('PATH', SYSTEM_PATH)}",
        "KUBECONFIG": str(lab.directory / KUBECONFIG),
    }
    init = lab.running_workstation()
    return Entry(lab.visitors, _nsenter(init.pid, ["--net"], command), environment)


def _to_host(lab: Lab, host: Host, command: Sequence[str], terminal: bool) -> Entry:
    workstation = lab.running_workstation()
    machine = lab.machine(host.name)
    if not (init := machine.init()):
        raise InputError(f"{host.name} is powered off", hint="power it on with `lbforge lab start`")
    environment = {"PATH": SYSTEM_PATH, "HOME": "/root", "TERM": os.environ.get("TERM", "dumb")}
    if host.vm:
        command = ["env", "-i", *map("=".join, environment.items()), *command]
        ssh = ssh_command(host, lab.ssh_key, command, terminal=terminal)
        over_ssh = _nsenter(workstation.pid, ["--net"], ssh)
        return Entry(machine.cgroup, over_ssh, environment, lab.ssh_key.parent)
    cgroup = machine.cgroup.child("init.scope") if is_v2() else machine.cgroup
    return Entry(cgroup, _nsenter(init.pid, WHOLE_HOST, command), environment)


def _nsenter(pid: int, namespaces: Sequence[str], command: Sequence[str]) -> list[str]:
    (nsenter,) = programs("nsenter")
    return [nsenter, f"--target={pid}", *namespaces, "--", *command]
