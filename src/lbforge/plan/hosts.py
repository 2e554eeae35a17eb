"""Each host's processes and files, as a pure function of the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace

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
from lbforge.services.system_images import in_system_image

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
CERTIFICATE_HOLDERS = (
    etcd.NAME,
    apiserver.NAME,
    controllers.CONTROLLER_MANAGER,
    controllers.SCHEDULER,
    kubelet.NAME,
    kube_proxy.NAME,
    haproxy.NAME,
    agent.NAME,
    backup.NAME,
)


@dataclass(frozen=True)
class HostPlan:
    member: Member
    processes: dict[str, Process]


def plan_hosts(cluster: Cluster) -> dict[str, HostPlan]:
    keyring = cluster.keyring
    renewed = {
        name: replace(cluster, keyring=keyring.of_process(name)) for name in keyring.renewals
    }
    return {member.name: _plan_host(cluster, member, renewed) for member in cluster.members}


def _plan_host(cluster: Cluster, member: Member, renewed: dict[str, Cluster]) -> HostPlan:
    processes = {}
    for make, role in _COMPONENTS:
        if (role is None or role in member.node.role) and (process := make(cluster, member)):
            own = renewed.get(process.name)
            processes[process.name] = in_system_image(
                cluster.config, (own and make(own, member)) or process
            )
    return HostPlan(member, processes)
