"""Reaching real hosts, through SSH."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lbforge.cluster.clients import Clients
from lbforge.cluster.connection import Session
from lbforge.cluster.images.deliver import deliver, effort
from lbforge.cluster.management.kubeconfig import Context
from lbforge.cluster.timeouts import Timeouts
from lbforge.hosts.fleet import connect
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.kube.client import KubeApi
from lbforge.pki.keyring import Keyring


@dataclass(frozen=True)
class OverSsh:
    accept: tuple[str, ...] = ()
    """The hosts whose changed SSH key the user accepts."""
    strict: bool = False
    timeouts: Timeouts = field(default_factory=Timeouts)

    connect = staticmethod(connect)
    effort = staticmethod(effort)
    deliver = staticmethod(deliver)

    def host_key_policy(self, pins: Mapping[str, str]) -> HostKeyPolicy:
        return HostKeyPolicy(pins, accept=self.accept, strict=self.strict)

    def clients(self, session: Session, keyring: Keyring, outgoing: Sequence[Host]) -> Clients:
        return Clients(session.config, session.fleet, keyring, outgoing)

    def management(self, context: Context) -> KubeApi:
        # Here, so that only a cluster with this provider pays for importing `kubernetes`.
        from lbforge.cluster.management import connection

        return connection.connect(context)
