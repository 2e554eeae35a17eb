"""Each host's processes and files, as a pure function of the cluster."""

from collections.abc import Callable
from dataclasses import dataclass

from lbforge.config.model import Role
from lbforge.services import (
    agent,
    apiserver,
    backup,
    containerd,
    controllers,
    etcd,
    haproxy,
    keepalived,
    kube_proxy,
    kubelet,
    vips,
)
from lbforge.services.cluster import Cluster, Member
from lbforge.services.process import Process

# With the role that needs it, or None for every host.
_COMPONENTS: tuple[tuple[Callable[[Cluster, Member], Process | None], Role | None], ...] = (
    (etcd.process, Role.ETCD),
    (apiserver.process, Role.CONTROLPLANE),
    (controllers.controller_manager, Role.CONTROLPLANE),
    (controllers.scheduler, Role.CONTROLPLANE),
    (containerd.process, None),
    (kubelet.process, None),
    (kube_proxy.process, None),
    (haproxy.process, None),
    (agent.process, None),
    (keepalived.process, Role.CONTROLPLANE),
    (vips.process, None),
    (backup.process, Role.ETCD),
)


@dataclass(frozen=True)
class HostPlan:
    member: Member
    processes: dict[str, Process]


def plan_hosts(cluster: Cluster) -> dict[str, HostPlan]:
    return {member.name: _plan_host(cluster, member) for member in cluster.members}


def _plan_host(cluster: Cluster, member: Member) -> HostPlan:
    wanted = (make for make, role in _COMPONENTS if role is None or role in member.node.role)
    processes = (make(cluster, member) for make in wanted)
    return HostPlan(member, {process.name: process for process in processes if process})
