"""Each host's processes and files, as a pure function of the cluster."""

from dataclasses import dataclass, replace

from lbforge.services.cluster import Cluster, Member
from lbforge.services.components import COMPONENTS
from lbforge.services.process import Process
from lbforge.services.system_images import in_system_image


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
    for component in COMPONENTS:
        if component.role in (None, *member.node.role) and (
            process := component.process(renewed.get(component.name, cluster), member)
        ):
            processes[component.name] = in_system_image(cluster.config, process)
    return HostPlan(member, processes)
