"""Each host's processes and its Node."""

import shlex
from dataclasses import dataclass, field
from functools import partial

from lbforge.commands.status.findings import UP, Finding, see_log
from lbforge.commands.status.inquiry import Inquiry
from lbforge.commands.status.survey import UnansweredError
from lbforge.config.model import Node, Role
from lbforge.errors import LbforgeError
from lbforge.kube.client import Object
from lbforge.kube.nodes import is_cordoned, kubelet_version, why_not_ready
from lbforge.parallel import run_each
from lbforge.services import kubelet
from lbforge.services.process import Process

_SHORTAGES = {"DiskPressure": "disk space", "MemoryPressure": "memory", "PIDPressure": "PIDs"}


@dataclass
class HostStatus:
    name: str
    address: str
    roles: list[Role]
    reachable: bool = True
    ready: bool = False
    cordoned: bool = False
    version: str | None = None
    problems: list[str] = field(default_factory=list)


def host_status(inquiry: Inquiry, node: Node) -> HostStatus:
    status = HostStatus(node.name, node.address, list(node.role))
    subject = f"the processes on {node.name}"
    try:
        inquiry.containers(node.name)
        run_each(partial(_examine, inquiry, status), inquiry.plans[node.name].processes.values())
        status.problems.sort()
    except UnansweredError as error:
        inquiry.unknown[subject] = error.message
    except LbforgeError as error:
        status.reachable = False
        inquiry.unknown[subject] = "it cannot be reached"
        message = error.message.removeprefix(f"{node.name}: ")
        _report(inquiry, status, message, error.hint or f"try `{_login(node)}`")
    return status


def add_node(inquiry: Inquiry, status: HostStatus, node: Object | None) -> None:
    name, describe = status.name, f"`kubectl describe node {status.name}`"
    if reason := why_not_ready(node):
        causes = (f.hint for f in inquiry.findings if f.area == "host" and f.host == name)
        _report(inquiry, status, reason, min(causes, default=see_log(name, kubelet.NAME)))
    if node is None:
        return
    status.ready, status.cordoned = reason is None, is_cordoned(node)
    status.version = kubelet_version(node)
    for condition in node.get("status", {}).get("conditions", ()):
        kind = condition["type"]
        if condition["status"] != "True":
            continue
        if kind == "NetworkUnavailable":
            _report(inquiry, status, f"{kind}: {condition.get('message')}", f"see {describe}")
        elif lacking := _SHORTAGES.get(kind):
            if kind == "DiskPressure" and (host := inquiry.hosts.get(name)):
                paths, storage = inquiry.session.paths, host.facts.storage
                disks = filter(None, map(storage.disk_of, (paths.kubelet, paths.containerd)))
                if disk := min(disks, key=lambda each: each.free / each.size, default=None):
                    lacking += f" ({disk.free / 1e9:.1f} GB free)"
            message = f"{kind}: the kubelet evicts pods for lack of {lacking}"
            _report(inquiry, status, message, f"make room on {name}; {describe} lists evictions")


def _report(inquiry: Inquiry, status: HostStatus, message: str, hint: str) -> None:
    status.problems.append(message)
    inquiry.report(Finding("host", message, hint, status.name))


def _examine(inquiry: Inquiry, status: HostStatus, process: Process) -> None:
    name, host = process.name, status.name
    state = inquiry.processes(host).get(name, {}).get("State", "missing")
    if state != "running":
        hint = see_log(host, name) if state == "restarting" else UP
        _report(inquiry, status, f"{name} is {state}", hint)
        return
    with inquiry.finding_out(f"{name} on {host}"):
        probe = partial(inquiry.clients.ailment, inquiry.hosts[host], process.probe)
        if ailment := inquiry.survey.get(probe):
            _report(inquiry, status, f"{name}: {ailment}", see_log(host, name))


def _login(node: Node) -> str:
    target = f"{node.user}@{node.spelling}" if node.user else node.spelling
    port = ["-p", str(node.port)] if node.port != 22 else []
    return shlex.join(["ssh", *port, target, "docker", "info"])
