"""A reachable host: its SSH connection, its Docker engine and its facts."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.utils import version_lt
from paramiko import Channel

from lbforge.config.model import Node
from lbforge.config.paths import HostPaths
from lbforge.hosts.docker.engine import SshEngine, dial_stdio
from lbforge.hosts.errors import DockerHungUpError, HostError
from lbforge.hosts.facts import Facts, gather_facts
from lbforge.hosts.ssh.bridge import as_socket
from lbforge.hosts.ssh.client import ForwardingForbiddenError, SshConnection, retry_dropped
from lbforge.parallel import meanwhile

OLDEST_API = "1.41"  # Docker 20.10, the first with cgroup namespace modes
PING_SECONDS = 10


@dataclass
class Host:
    node: Node
    ssh: SshConnection
    docker: SshEngine
    facts: Facts
    info: dict[str, Any]
    """What `docker info` says."""
    newest_api: str = OLDEST_API
    forwards: bool = field(default=True, init=False)
    """Until sshd refuses. Then each connection to a port costs a session and a process."""

    @property
    def name(self) -> str:
        return self.node.name

    def dial(self, port: int) -> socket.socket:
        return as_socket(self.channel_to(port))

    def channel_to(self, port: int) -> Channel:
        """A connection to a port on the host's loopback, whether or not sshd forwards TCP."""
        if self.forwards:
            try:
                return self.ssh.forward("127.0.0.1", port)
            except ForwardingForbiddenError:
                self.forwards = False
        return self.ssh.start(dial_stdio(f"tcp://127.0.0.1:{port}"))

    def refresh_facts(self, paths: HostPaths) -> None:
        self.facts = gather_facts(self.ssh, self.node, paths)

    @retry_dropped
    def ping(self) -> None:
        with self.docker.doing("answer"):
            self.docker.get(f"{self.docker.base_url}/_ping", timeout=PING_SECONDS)


def open_host(node: Node, ssh: SshConnection, paths: HostPaths) -> Host:
    ssh.connect()
    engine = SshEngine(ssh, node.docker_socket, OLDEST_API)
    described = meanwhile(lambda: _describe(node, engine))
    facts = gather_facts(ssh, node, paths)
    # First, because it says why Docker does not answer.
    _require_docker(node, ssh.route.user, facts)
    return Host(node, ssh, engine, facts, *described.result())


def _describe(node: Node, engine: SshEngine) -> tuple[dict[str, Any], str]:
    @retry_dropped
    def ask(action: str, request: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        with engine.doing(action):
            return request()

    # Most engines serve the SDK's own version, and for those a guess saves a round trip.
    guess = ["/version", f"/v{DEFAULT_DOCKER_API_VERSION}/info"]
    try:
        early = ask("tell its version", lambda: engine.get_at_once(guess, "/version and /info"))
        version = early.get(guess[0]) or ask(
            "tell its version", lambda: engine.version(api_version=False)
        )
    except DockerHungUpError:
        raise HostError(
            f"{node.name}: Docker does not answer on {node.docker_socket}",
            hint="start it: systemctl enable --now docker",
        ) from None
    engine.use_api_version(choose_api(version.get("MinAPIVersion") or "1.0", version["ApiVersion"]))
    return early.get(guess[1]) or ask("describe itself", engine.info), version["ApiVersion"]


def choose_api(oldest: str, newest: str) -> str:
    """Of the versions that an engine serves, the nearest to the SDK's own."""
    if version_lt(newest, DEFAULT_DOCKER_API_VERSION):
        return newest
    return oldest if version_lt(DEFAULT_DOCKER_API_VERSION, oldest) else DEFAULT_DOCKER_API_VERSION


def _require_docker(node: Node, user: str, facts: Facts) -> None:
    if not facts.has_docker_cli:
        raise HostError(
            f"{node.name}: there is no docker command on the PATH of {user}",
            hint="install Docker 20.10 or newer, with its command-line client",
        )
    if not facts.docker_socket_exists:
        raise HostError(
            f"{node.name}: Docker is not running: {node.docker_socket} does not exist",
            hint="start it (systemctl enable --now docker), or set docker_socket",
        )
    if not facts.docker_socket_writable:
        raise HostError(
            f"{node.name}: user {user} may not use {node.docker_socket}",
            hint=f"add the user to the docker group: usermod -aG docker {user}",
        )
