"""A host that SSH reaches. It need not have Docker."""

import socket
from dataclasses import dataclass

from lbforge.config.model import Node
from lbforge.config.paths import HostPaths
from lbforge.hosts.facts import Facts, gather_facts
from lbforge.hosts.ssh.channel_socket import as_socket
from lbforge.hosts.ssh.client import SshConnection


@dataclass
class Machine:
    node: Node
    ssh: SshConnection
    facts: Facts

    @property
    def name(self) -> str:
        return self.node.name

    def dial(self, port: int) -> socket.socket:
        """A connection to a port on its loopback."""
        return as_socket(self.ssh.forward("127.0.0.1", port))

    def refresh_facts(self, paths: HostPaths) -> None:
        self.facts = gather_facts(self.ssh, self.node, paths)
