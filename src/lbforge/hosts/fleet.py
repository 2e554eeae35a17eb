"""Connections to all hosts of a cluster file."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.paths import HostPaths
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.facts import gather_facts
from lbforge.hosts.host import Host, start_opening
from lbforge.hosts.machine import Machine
from lbforge.hosts.ssh.client import SshConnection
from lbforge.hosts.ssh.credentials import Credentials
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh.routes import Route, Router
from lbforge.parallel import attempt_each
from lbforge.progress import Progress


@dataclass
class Fleet:
    hosts: dict[str, Host]
    unreachable: dict[str, LbforgeError]
    """Why each of the other hosts cannot be used."""
    without_docker: dict[str, Machine] = field(default_factory=dict)
    """Those of the unreachable on which SSH works and only Docker does not."""

    _lost: dict[str, Host] = field(default_factory=dict)

    @property
    def machines(self) -> dict[str, Machine]:
        """All that SSH reaches, with Docker or without."""
        return {**self.hosts, **self.without_docker}

    def lose(self, name: str, reason: LbforgeError) -> None:
        if name in self.hosts:
            self._lost[name] = self.hosts[name]
        # Replaced, not changed, because other threads may be iterating.
        self.hosts = {other: host for other, host in self.hosts.items() if other != name}
        self.unreachable = {**self.unreachable, name: reason}

    def only(self, names: Collection[str]) -> "Fleet":
        return Fleet(
            {name: host for name, host in self.hosts.items() if name in names},
            {name: why for name, why in self.unreachable.items() if name in names},
            {name: machine for name, machine in self.without_docker.items() if name in names},
        )

    def regain(self) -> list[str]:
        """Take back the hosts that were lost during this run and answer again."""
        lost = list(self._lost.values())
        back = [
            h for h, error in zip(lost, attempt_each(Host.ping, lost), strict=True) if not error
        ]
        for host in back:
            self.hosts = {**self.hosts, host.name: self._lost.pop(host.name)}
            self.unreachable = {n: why for n, why in self.unreachable.items() if n != host.name}
        return [host.name for host in back]


@contextmanager
def connect(
    config: ClusterConfig,
    paths: HostPaths,
    host_keys: HostKeyPolicy,
    progress: Progress,
    former: Sequence[Node] = (),
    silence: float | None = None,
) -> Iterator[Fleet]:
    """`former` have left the file. One with a new host key is no longer the host that we knew.

    With `silence`, a host that is off, or whose Docker hangs, costs about that many seconds.
    """
    nodes = (*config.nodes, *former)
    outcomes: dict[str, Host | LbforgeError] = {}
    machines: dict[str, Machine] = {}
    with closing(_Connections(config, host_keys)) as pool:
        connections = {}
        for node, route in zip(nodes, _routes(config, nodes, progress), strict=True):
            try:
                if isinstance(route, LbforgeError):
                    raise route
                connections[node.name] = pool.connection(route.hurried(silence))
            except InputError as error:
                if node not in former:
                    raise
                outcomes[node.name] = error
        _require_distinct(connections[node.name].route for node in config.nodes)

        def reach(node: Node) -> Host:
            connection = connections[node.name]
            try:
                if connection.jump and (failure := blocked.get(connection.jump)):
                    raise failure
                connection.connect()
                as_host = start_opening(node, connection, silence)
                machines[node.name] = Machine(
                    node, connection, gather_facts(connection, node, paths)
                )
                host = as_host(machines[node.name])
            except LbforgeError:
                progress.host(node.name, "unreachable")
                raise
            progress.host(node.name, "connected")
            return host

        progress.phase("Connecting")
        jumps = list(dict.fromkeys(c.jump for c in connections.values() if c.jump))
        tried = zip(jumps, attempt_each(SshConnection.connect, jumps), strict=True)
        blocked = {jump: error for jump, error in tried if isinstance(error, LbforgeError)}
        asked = [node for node in nodes if node.name in connections]
        outcomes |= zip(connections, attempt_each(reach, asked), strict=True)
        listed = (outcomes[node.name] for node in config.nodes)
        if untrusted := dict.fromkeys(str(o) for o in listed if isinstance(o, HostKeyError)):
            raise RefusedError("SSH host keys could not be verified:", details=untrusted)
        unreachable = {name: o for name, o in outcomes.items() if isinstance(o, LbforgeError)}
        yield Fleet(
            {name: o for name, o in outcomes.items() if isinstance(o, Host)},
            unreachable,
            {name: machines[name] for name in unreachable if name in machines},
        )


class _Connections:
    """Makes the connections, with one for each jump host however many lie behind it."""

    def __init__(self, config: ClusterConfig, host_keys: HostKeyPolicy) -> None:
        self._credentials = Credentials(config.ssh_key_path)
        self._host_keys = host_keys
        self._jumps: dict[Route, SshConnection] = {}
        self._made: list[SshConnection] = []

    def connection(self, route: Route) -> SshConnection:
        offer = self._credentials.offer_for(route)
        if route.jump and route.jump not in self._jumps:
            self._jumps[route.jump] = self.connection(route.jump)
        jump = self._jumps[route.jump] if route.jump else None
        self._made.append(SshConnection(route, offer, self._host_keys, jump))
        return self._made[-1]

    def close(self) -> None:
        # A jump host comes first and takes those behind it along, which saves a message to each.
        for connection in self._made:
            connection.end()


def _routes(
    config: ClusterConfig, nodes: Sequence[Node], progress: Progress
) -> list[Route | LbforgeError]:
    router = Router(config, progress)
    # The first goes alone, as a `Match exec` may have the user sign in.
    return [*attempt_each(router.to, nodes[:1]), *attempt_each(router.to, nodes[1:], workers=8)]


def _require_distinct(routes: Iterable[Route]) -> None:
    owners: dict[object, str] = {}
    for route in routes:
        other = owners.setdefault((route.place, route.jump, route.command), route.name)
        if other != route.name:
            raise InputError(f"the SSH config leads both {other} and {route.name} to {route.place}")
