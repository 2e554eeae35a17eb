"""The flags that say where a cluster's data lies or who signed it, as the state records them."""

from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.config.flags.rule import lists_members
from lbforge.config.model import Role
from lbforge.plan.data_flags import PROCESSES, SERVERS, DataFlags, Launch
from lbforge.services import etcd
from lbforge.services.process import Process


def with_data_flags(want: Desired, seen: Observed) -> Desired:
    flags = {
        name: data_flags(want, seen, Launch.planned(process))
        for name, process in data_processes(want).items()
    }
    return replace(want, state=replace(want.state, anchors=flags))


def data_processes(want: Desired) -> dict[str, Process]:
    return {
        name: plan.processes[name]
        for plan in want.plans.values()
        for name in PROCESSES
        if name in plan.processes
    }


def is_restore(want: Desired, seen: Observed) -> bool:
    return bool(seen.stored and seen.stored.stage == "formed" and want.state.stage != "formed")


def data_flags(want: Desired, seen: Observed, launch: Launch) -> DataFlags:
    """Without the servers of the cluster's own etcd, which follow its members."""
    anchors, services = launch.data_flags(), want.config.services
    hosts = (*want.state.hosts.values(), *(seen.stored.hosts.values() if seen.stored else ()))
    members = {etcd.client_url_at(host.ip) for host in hosts}
    is_users = SERVERS in services.kube_api.flags
    # A restore may be on hosts that are all new, and an external etcd has its own check.
    follows_file = not is_users and (services.etcd.is_external or is_restore(want, seen))
    servers = anchors.get(SERVERS, ())
    is_stacked = any({Role.ETCD, Role.CONTROLPLANE} <= {*host.roles} for host in hosts)
    is_own = lists_members(servers, (host.ip for host in hosts), local=is_stacked)
    if follows_file or is_own or members.intersection(servers):
        anchors.pop(SERVERS, None)
    return anchors
