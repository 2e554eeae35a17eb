"""Connections to all hosts of a cluster file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from lbforge.config.model import ClusterConfig, Node
from lbforge.config.paths import HostPaths
from lbforge.errors import LbforgeError, RefusedError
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
    config: ClusterConfig, paths: HostPaths, host_keys: HostKeyPolicy, progress: Progress
) -> Iterator[Fleet]:
    with ExitStack() as stack:
        credentials = Credentials()
        stack.callback(credentials.close)
        bastion = None
        if config.bastion_host:
            bastion = SshConnection("bastion", config.bastion_host, credentials, host_keys)
            stack.callback(bastion.close)
        connections = {}
        for node in config.nodes:
            connections[node.name] = SshConnection(node.name, node, credentials, host_keys, bastion)
            stack.callback(connections[node.name].close)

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
            yield Fleet({}, dict.fromkeys(connections, error))
            return
        outcomes = dict(zip(connections, attempt_each(reach, config.nodes), strict=True))
        if untrusted := [o for o in outcomes.values() if isinstance(o, HostKeyError)]:
            raise RefusedError("SSH host keys could not be verified:", details=map(str, untrusted))
        yield Fleet(
            {name: o for name, o in outcomes.items() if isinstance(o, Host)},
            {name: o for name, o in outcomes.items() if isinstance(o, LbforgeError)},
        )
