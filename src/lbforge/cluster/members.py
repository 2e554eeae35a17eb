"""What the file asks of the hosts that the state lists. Asks no host."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lbforge.config.model import ClusterConfig, Node, Role
from lbforge.hosts.ssh.routes import pin_name
from lbforge.state.model import Login, State, StoredHost

# keepalived's socket fills up with adverts for dead peers, so only the latest stay peers.
UNCLEANED_PEERS = 2
UNCLEANED_KEPT = 20


@dataclass(frozen=True)
class Departure:
    host: str
    roles: tuple[Role, ...]
    """Those that it gives up."""
    whole: bool


def departures(config: ClusterConfig, state: State | None) -> list[Departure]:
    kept = {node.name: node.role for node in config.nodes}
    found = []
    for name, host in state.hosts.items() if state and state.stage == "formed" else ():
        if lost := tuple(role for role in host.roles if role not in kept.get(name, ())):
            found.append(Departure(name, lost, whole=name not in kept))
    return found


def erasures(config: ClusterConfig, state: State | None) -> list[str]:
    """What needs consent."""
    return [
        f"remove {d.host} ({', '.join(d.roles)}) and erase the cluster's data from it"
        if d.whole
        else f"take {d.host} out of etcd and erase its etcd data"
        for d in departures(config, state)
        if d.whole or Role.ETCD in d.roles
    ]


def login_of(config: ClusterConfig, node: Node) -> Login:
    own = not node.ssh_key and node.ssh_key_path != config.ssh_key_path
    return Login(
        user=node.user or "",
        port=node.port,
        docker_socket=node.docker_socket,
        agent=node.ssh_agent_auth and not config.ssh_agent_auth,
        key_path=str(node.ssh_key_path) if own and node.ssh_key_path else None,
        cert_path=str(node.ssh_cert_path) if own and node.ssh_cert_path else None,
        states_port=node.states_port and node.port == 22,
        spelling=node.spelling if node.spelling != node.address else None,
    )


def former_nodes(config: ClusterConfig, state: State | None) -> list[Node]:
    """The hosts that left the file, as the file had them."""
    hosts = state.hosts if state else {}
    return [_recall(config, d.host, hosts[d.host]) for d in departures(config, state) if d.whole]


def _recall(config: ClusterConfig, name: str, host: StoredHost) -> Node:
    """The state holds no secret of the file, so any but a key file of its own is borrowed."""
    login = host.login or replace(login_of(config, config.nodes[0]), key_path=None, spelling=None)
    lender = min(config.nodes, key=lambda node: (node.user or "") != login.user)
    if login.key_path and Path(login.key_path).exists():
        certificate = Path(login.cert_path) if login.cert_path else None
        keys: dict[str, object] = {"ssh_key_path": login.key_path, "ssh_cert_path": certificate}
    elif config.ssh_key_path:
        keys = {"ssh_key_path": config.ssh_key_path, "ssh_cert_path": config.ssh_cert_path}
    else:
        borrowed = ("ssh_key", "ssh_key_path", "ssh_cert", "ssh_cert_path")
        keys = {key: getattr(lender, key) for key in borrowed}
    if login.states_port or login.port != 22:
        keys["port"] = login.port
    return Node.model_validate(
        {
            "address": login.spelling or host.address,
            "internal_address": host.internal_address,
            "hostname_override": name,
            "role": host.roles,
            "user": login.user or None,
            "docker_socket": login.docker_socket,
            "ssh_agent_auth": login.agent or config.ssh_agent_auth,
            **keys,
        }
    )


def voting_role(*, external_etcd: bool) -> Role:
    return Role.CONTROLPLANE if external_etcd else Role.ETCD


def voters(state: State) -> list[str]:
    """The hosts with a vote on the lock: those known to have one in etcd, unless it is external."""
    role = voting_role(external_etcd=state.has_external_etcd)
    return [n for n, h in state.hosts.items() if role in h.roles and not h.etcd_in_transit]


def in_transition(stored: State, desired: State) -> State:
    """A host or a role stays in the state until it is gone from the cluster."""
    hosts = dict(stored.hosts)
    for name, host in desired.hosts.items():
        held = stored.hosts[name].roles if name in stored.hosts else ()
        hosts[name] = replace(host, roles=tuple(sorted({*held, *host.roles})))
        if Role.ETCD in host.roles and Role.ETCD not in held:
            hosts[name] = replace(hosts[name], etcd_in_transit=True)
    ips = {host.ip for host in hosts.values()}
    uncleaned = {n: h for n, h in stored.uncleaned.items() if n not in hosts and h.ip not in ips}
    return replace(desired, hosts=hosts, uncleaned=uncleaned)


def without_host(state: State, name: str, *, cleaned: bool) -> State:
    """With its host key, as the address may go to another machine."""
    host = state.hosts[name]
    pin = pin_name(host.address, host.login.port if host.login else 22)
    uncleaned = state.uncleaned if cleaned else state.uncleaned | {name: host}
    return replace(
        state,
        hosts={other: known for other, known in state.hosts.items() if other != name},
        host_keys={other: key for other, key in state.host_keys.items() if other != pin},
        uncleaned=dict(list(uncleaned.items())[-UNCLEANED_KEPT:]),
        admissions=state.admissions.without_hosts([name]),
    )


def former_servers(config: ClusterConfig, state: State) -> tuple[str, ...]:
    """The addresses of hosts outside the plan on which our keepalived may yet run."""
    planned = {node.name for node in config.with_role(Role.CONTROLPLANE)}

    def servers(hosts: Mapping[str, StoredHost]) -> list[str]:
        return [h.ip for n, h in hosts.items() if Role.CONTROLPLANE in h.roles and n not in planned]

    return (*servers(state.uncleaned)[-UNCLEANED_PEERS:], *servers(state.hosts))
