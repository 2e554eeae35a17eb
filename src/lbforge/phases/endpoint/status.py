"""The control-plane endpoint's part of `status`."""

import http.client
import socket
from contextlib import closing
from dataclasses import dataclass, field

from lbforge.balancer.haproxy import API_PORT
from lbforge.cluster.connection import Session
from lbforge.cluster.kubeconfig import api_url
from lbforge.config.model import Role
from lbforge.errors import LbforgeError
from lbforge.hosts.docker_client import dial_stdio
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.channel_socket import as_socket
from lbforge.phases.endpoint.service_report import service_status
from lbforge.pki.tls import client_context
from lbforge.services.credentials import HEALTH_CHECKER
from lbforge.state.model import State

PROBE_SECONDS = 5


@dataclass
class EndpointStatus:
    provider: str
    url: str
    address: str | None
    backends: list[str]
    """What a balancer in front of this cluster should have."""
    holders: list[str] | None = None
    """None where the address is not on the cluster's own hosts."""
    problems: list[str] = field(default_factory=list)


def endpoint_status(session: Session, state: State) -> EndpointStatus | None:
    """Of the endpoint that the cluster has, whatever the file asks for next."""
    endpoint = state.endpoint
    if endpoint is None or endpoint.host is None:
        return None
    servers = {name: h for name, h in state.hosts.items() if Role.CONTROLPLANE in h.roles}
    backends = [f"{servers[name].ip}:{API_PORT}" for name in sorted(servers)]
    url = api_url(endpoint.host, endpoint.port)
    status = EndpointStatus(endpoint.provider, url, endpoint.address, backends)
    if endpoint.provider == "service":
        status.backends, status.problems = service_status(session, state, endpoint)
    hosts = session.fleet.hosts
    if endpoint.provider == "vrrp" and endpoint.address:
        status.holders = [n for n, h in hosts.items() if h.facts.has_address(endpoint.address)]
        if len(status.holders) != 1:
            held_by = " and ".join(status.holders) or "no host that can be reached"
            status.problems.append(f"{endpoint.address} is held by {held_by}")
            return status
    # From a host that does not hold it, where there is one, so that the network is part of it.
    vantage = min(hosts.values(), key=lambda h: h.name in (status.holders or ()), default=None)
    target = endpoint.address if status.holders and endpoint.address else endpoint.host
    if ailment := _ailment(session, state, vantage, target):
        status.problems.append(f"{url} {ailment}")
    return status


def _ailment(session: Session, state: State, vantage: Host | None, target: str) -> str | None:
    """It counts if a node or this machine reaches it: either may be outside its network."""
    assert state.endpoint is not None
    failures = []
    # Behind a bastion, an address may mean something else here than it does there.
    is_behind = vantage and not vantage.ssh.route.is_direct
    is_direct = not (session.config.bastion_host or is_behind) and state.endpoint.provider != "vrrp"
    for host in [*filter(None, [vantage]), *([None] if is_direct else [])]:
        try:
            code = _ask_readyz(state, _dial(host, target, state.endpoint.port))
        except (OSError, http.client.HTTPException, LbforgeError) as error:
            reason = str(error) or type(error).__name__
        else:
            if code == 200:
                return None
            reason = f"/readyz answers {code}"
        failures.append(f"from {host.name if host else 'here'}: {reason}")
    tried = "; ".join(failures) or "no host to try from"
    return f"does not lead to a ready API server of this cluster ({tried})"


def _dial(host: Host | None, target: str, port: int) -> socket.socket:
    if host is None:
        return socket.create_connection((target, port), PROBE_SECONDS)
    return as_socket(host.ssh.start(dial_stdio(api_url(target, port).replace("https", "tcp", 1))))


def _ask_readyz(state: State, sock: socket.socket) -> int:
    assert state.endpoint is not None
    checker = state.keyring.issue(HEALTH_CHECKER)
    tls = client_context(state.keyring.ca(), checker)
    with sock, closing(http.client.HTTPConnection("localhost")) as connection:
        sock.settimeout(PROBE_SECONDS)
        connection.sock = tls.wrap_socket(sock, server_hostname=state.endpoint.host)
        connection.request("GET", "/readyz")
        return connection.getresponse().status
