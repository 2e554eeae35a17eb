"""`status`: how the cluster is, whatever the cluster file asks for next."""

from dataclasses import dataclass, field

from lbforge.cluster.clients import Clients
from lbforge.cluster.connection import Session, Transport, existing_state, open_session
from lbforge.cluster.desired.state import imagine_cluster
from lbforge.cluster.members import voters
from lbforge.commands.etcd.status import Snapshots, snapshot_status
from lbforge.config.model import ClusterConfig, Node, Role
from lbforge.engine.addresses import AddressStatus, address_statuses, read_layout
from lbforge.errors import LbforgeError
from lbforge.etcd.client import member_names, member_status
from lbforge.hosts.docker import containers
from lbforge.kube.client import Object
from lbforge.kube.nodes import is_cordoned, kubelet_version, nodes_by_name, why_not_ready
from lbforge.parallel import meanwhile, run_each
from lbforge.phases.endpoint.status import EndpointStatus, endpoint_status
from lbforge.phases.external_etcd.endpoints import Answer, ask_endpoints
from lbforge.phases.membership.corruption import NO_MAJORITY_HINT, Soundness, examine
from lbforge.plan.container import CLUSTER_LABEL
from lbforge.plan.hosts import HostPlan, plan_hosts
from lbforge.progress import Progress
from lbforge.services import etcd
from lbforge.state.model import State


@dataclass
class HostStatus:
    name: str
    address: str
    roles: list[Role]
    reachable: bool
    ready: bool = False
    cordoned: bool = False
    version: str | None = None
    problems: list[str] = field(default_factory=list)


@dataclass
class EtcdMember:
    name: str
    host: str | None
    healthy: bool = False
    leader: bool = False
    version: str | None = None
    database_bytes: int | None = None
    alarms: tuple[str, ...] = ()
    corrupt: bool = False
    """Its data differs from the majority's."""


@dataclass(frozen=True)
class Status:
    hosts: list[HostStatus]
    members: list[EtcdMember]
    problems: list[str]
    endpoint: EndpointStatus | None = None
    addresses: list[AddressStatus] = field(default_factory=list)
    snapshots: Snapshots = field(default_factory=Snapshots)
    external_etcd: bool = False

    @property
    def healthy(self) -> bool:
        hosts_well = all(host.ready and not host.problems for host in self.hosts)
        return hosts_well and all(member.healthy for member in self.members) and not self.problems


def cluster_status(config: ClusterConfig, transport: Transport, progress: Progress) -> Status:
    state = existing_state(config)
    with open_session(config, transport, progress) as session:
        return status_in(session, state)


def status_in(session: Session, state: State) -> Status:
    config = session.config
    plans = plan_hosts(imagine_cluster(config, state))
    clients = session.clients(state.keyring)
    own_voters = [] if state.has_external_etcd else voters(state)
    examined = meanwhile(
        lambda: examine(clients, session.fleet.hosts, own_voters, state.corrupt_members)
    )
    hosts = run_each(
        lambda n: _host_status(session, clients, plans[n.name], state.cluster_id), config.nodes
    )
    members = run_each(lambda node: _member(session, clients, node), config.with_role(Role.ETCD))
    members += _unexpected_members(session, clients, members)
    problems = [
        f"{name} is in the cluster, but not in the file"
        for name in state.hosts
        if name not in plans
    ]
    problems += _mark_corrupt(members, examined.result())
    if external := config.services.etcd.is_external:
        answers = ask_endpoints(session)
        members = [_external_member(url, answers) for url in etcd.external_urls(config)]
        problems += [str(answer) for answer in answers if answer.ailment]
    addresses = []
    try:
        nodes = nodes_by_name(clients.kube)
        layout = read_layout(clients.kube)
    except LbforgeError as error:
        problems.append(f"the API cannot be read: {error.message}")
    else:
        for host in hosts:
            _add_node(host, nodes.get(host.name))
        addresses = address_statuses(layout, session.fleet.hosts)
    endpoint = endpoint_status(session, state)
    snapshots = snapshot_status(session)
    problems += (endpoint.problems if endpoint else []) + snapshots.problems
    problems += [
        f"{address} of {owner} is held by {' and '.join(holders) or 'no host'}"
        for address, owner, holders in addresses
        if len(holders) != 1
    ]
    return Status(hosts, members, problems, endpoint, addresses, snapshots, external)


def server_version(config: ClusterConfig, transport: Transport, progress: Progress) -> str:
    state = existing_state(config)
    servers = config.model_copy(update={"nodes": config.with_role(Role.CONTROLPLANE)})
    with open_session(servers, transport, progress) as session:
        if not session.fleet.hosts:
            reasons = dict.fromkeys(map(str, session.fleet.unreachable.values()))
            raise LbforgeError("no control-plane host can be reached:", details=reasons)
        return str(session.clients(state.keyring).kube.get("/version")["gitVersion"])


def _host_status(session: Session, clients: Clients, plan: HostPlan, cluster_id: str) -> HostStatus:
    node = plan.member.node
    host = session.fleet.hosts.get(node.name)
    status = HostStatus(node.name, node.address, list(node.role), reachable=host is not None)
    try:
        if host is None:
            raise session.fleet.unreachable[node.name]
        found = containers.list_all(host)
        for name, process in plan.processes.items():
            summary = found.get(name)
            if summary is None or (summary.get("Labels") or {}).get(CLUSTER_LABEL) != cluster_id:
                status.problems.append(f"{name} is missing")
            elif summary["State"] != "running":
                status.problems.append(f"{name} is {summary['State']}")
            elif ailment := clients.ailment(host, process.probe):
                status.problems.append(f"{name}: {ailment}")
    except LbforgeError as error:
        status.reachable = False
        status.problems.append(error.message.removeprefix(f"{node.name}: "))
    return status


def _add_node(status: HostStatus, node: Object | None) -> None:
    if reason := why_not_ready(node):
        status.problems.append(reason)
    if node:
        status.ready, status.cordoned = reason is None, is_cordoned(node)
        status.version = kubelet_version(node)


def _member(session: Session, clients: Clients, node: Node) -> EtcdMember:
    name = etcd.member_name(node.name)
    if (host := session.fleet.hosts.get(node.name)) is None:
        return EtcdMember(name, node.name)
    try:
        found = member_status(clients.etcd(host))
        healthy = not found.alarms and clients.ailment(host, etcd.PROBE) is None
    except LbforgeError:
        return EtcdMember(name, node.name)
    return EtcdMember(
        name, node.name, healthy, found.leader, found.version, found.database_bytes, found.alarms
    )


def _mark_corrupt(members: list[EtcdMember], soundness: Soundness) -> list[str]:
    """Returns the problems, and what to do about them."""
    for member in members:
        if member.host in soundness.odd:
            member.corrupt, member.healthy = True, False
    if not (problems := soundness.problems()):
        return []
    remedy = NO_MAJORITY_HINT if soundness.is_undecided else "run `lbforge up`"
    return [*problems[:-1], f"{problems[-1]}; {remedy}"]


def _external_member(url: str, answers: list[Answer]) -> EtcdMember:
    own = [answer for answer in answers if answer.url == url]
    healthy = bool(own) and not any(answer.ailment for answer in own)
    version = next((answer.version for answer in own if answer.version), None)
    return EtcdMember(url, None, healthy, version=version)


def _unexpected_members(
    session: Session, clients: Clients, known: list[EtcdMember]
) -> list[EtcdMember]:
    """Those that count towards the quorum although the file does not have them."""
    for member in known:
        if member.healthy and member.host:
            try:
                listed = member_names(clients.etcd(session.fleet.hosts[member.host]))
            except LbforgeError:
                continue
            return [
                EtcdMember(name, None) for name in listed if name not in {m.name for m in known}
            ]
    return []
