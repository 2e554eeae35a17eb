"""Connections to all hosts of a cluster file."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.paths import HostPaths
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.hosts.credentials import Credentials
from lbforge.hosts.errors import HostKeyError, UnreachableError
from lbforge.hosts.host import Host, open_host
from lbforge.hosts.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh import SshConnection
from lbforge.parallel import attempt_each
from lbforge.progress import Progress


@dataclass
class Fleet:
    hosts: dict[str, Host]
    unreachable: dict[str, LbforgeError]
    """Why each of the other hosts cannot be used."""

    _lost: dict[str, Host] = field(default_factory=dict)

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
) -> Iterator[Fleet]:
    """`former` have left the file. One with a new host key is no longer the host that we knew."""
    with ExitStack() as stack:
        credentials = Credentials()
        stack.callback(credentials.close)
        bastion = None
        if config.bastion_host:
            bastion = SshConnection("bastion", config.bastion_host, credentials, host_keys)
            stack.callback(bastion.close)
        connections = {}
        outcomes: dict[str, Host | LbforgeError] = {}
        for node in (*config.nodes, *former):
            try:
                connection = SshConnection(node.name, node, credentials, host_keys, bastion)
            except InputError as error:
                if node not in former:
                    raise
                outcomes[node.name] = error
            else:
                connections[node.name] = stack.enter_context(closing(connection))

        def reach(node: Node) -> Host:
            try:
                host = open_host(node, connections[node.name], paths)
            except LbforgeError:
                progress.host(node.name, "unreachable")
                raise
            progress.host(node.name, "connected")
            return host

        progress.phase("Connecting")
        try:
            if bastion:
                bastion.connect()
        except UnreachableError as error:
            yield Fleet({}, dict.fromkeys([*connections, *outcomes], error))
            return
        nodes = [node for node in (*config.nodes, *former) if node.name in connections]
        outcomes |= zip(connections, attempt_each(reach, nodes), strict=True)
        listed = (outcomes[node.name] for node in config.nodes)
        if untrusted := [o for o in listed if isinstance(o, HostKeyError)]:
            raise RefusedError("SSH host keys could not be verified:", details=map(str, untrusted))
        yield Fleet(
            {name: o for name, o in outcomes.items() if isinstance(o, Host)},
            {name: o for name, o in outcomes.items() if isinstance(o, LbforgeError)},
        )
