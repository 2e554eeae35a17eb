"""Asking an external etcd's endpoints from the control-plane hosts, with the file's credentials.

Only /health and /version are asked: many an etcd has no JSON gateway, or none for our certificate.
"""

import http.client
import json
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from paramiko import Channel

from lbforge.cluster.clients import PROBE_SECONDS
from lbforge.cluster.connection import Session
from lbforge.config.model import ClusterConfig, Role
from lbforge.errors import LbforgeError
from lbforge.hosts.docker_client import dial_stdio
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.channel_socket import as_socket
from lbforge.parallel import run_each
from lbforge.pki.tls import client_context
from lbforge.services import etcd

_HOSTNAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a name and for an address


@dataclass(frozen=True)
class Answer:
    host: str
    url: str
    ailment: str | None = None
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.host}: etcd at {self.url} {self.ailment or 'is well'}"


def ask_endpoints(session: Session) -> list[Answer]:
    config, hosts = session.config, session.fleet.hosts
    servers = [hosts[n.name] for n in config.with_role(Role.CONTROLPLANE) if n.name in hosts]
    tls = client_context(*etcd.external_credentials(config))
    urls = etcd.external_urls(config)
    # One at a time on each host, as every connection is an SSH session.
    by_host = run_each(lambda host: [ask(config, host, url, tls) for url in urls], servers)
    return [answer for answers in by_host for answer in answers]


def ask(config: ClusterConfig, host: Host, url: str, tls: ssl.SSLContext) -> Answer:
    try:
        # Not sshd's forwarding, which may be forbidden and never says why it failed.
        channel = host.ssh.start(dial_stdio(url.replace("https", "tcp", 1)))
    except LbforgeError as error:
        return Answer(host.name, url, f"was not asked: {error.message}")
    name, shaken = str(urlsplit(url).hostname), False
    try:
        with as_socket(channel) as plain, closing(http.client.HTTPConnection(name)) as connection:
            plain.settimeout(PROBE_SECONDS)
            connection.auto_open = 0
            connection.sock = tls.wrap_socket(plain, server_hostname=name)
            shaken = True
            return _examine(connection, host.name, url)
    except (OSError, http.client.HTTPException) as error:
        if type(error) is http.client.BadStatusLine and error.args[0].startswith("\0"):
            # An HTTP/2 frame: the port serves gRPC alone, and has accepted our certificate.
            return Answer(host.name, url)
        return Answer(host.name, url, _cause(config, error, channel, shaken=shaken))


def _examine(connection: http.client.HTTPConnection, host: str, url: str) -> Answer:
    def get(path: str) -> tuple[int, dict[str, object]]:
        connection.request("GET", path)
        response = connection.getresponse()
        with suppress(ValueError, TypeError):
            return response.status, dict(json.loads(response.read(1 << 16)))
        return response.status, {}

    status, health = get(etcd.HEALTH_PATH)
    if "health" not in health:
        return Answer(host, url, f"does not answer as etcd does: /health gives {status}")
    if status != 200:
        return Answer(host, url, f"is not healthy: {health.get('reason') or 'it has no quorum'}")
    return Answer(host, url, version=str(get("/version")[1].get("etcdserver", "")) or None)


def _cause(config: ClusterConfig, error: Exception, channel: Channel, *, shaken: bool) -> str:
    def setting(name: str) -> str:
        return f"services.etcd.{name} ({config.locate(f'services.etcd.{name}')})"

    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _HOSTNAME_MISMATCHES:
            return "has a certificate for other names; use one of those in the URL"
        return (
            f"has a certificate that {setting('ca_cert')} does not accept: {error.verify_message}"
        )
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason:
        return (
            f"refuses {setting('cert')}: {reason.partition('ALERT_')[2].replace('_', ' ').lower()}"
        )
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "does not speak TLS"
    if isinstance(error, TimeoutError):
        return f"does not answer in {PROBE_SECONDS} s; is it down, or behind a firewall?"
    if shaken and isinstance(error, OSError):
        # TLS 1.3 judges a client after the handshake, and a reset may overtake the alert.
        return f"refuses {setting('cert')}, it seems: it hangs up after the handshake"
    if said := _complaint(channel):
        return f"cannot be reached: {said[-1]}"
    return "closes the connection; is that its client port, with TLS?"


def _complaint(channel: Channel) -> Sequence[str]:
    """What Docker's client said when it could not connect, such as a name that is not found."""
    try:
        channel.settimeout(1)
        text = channel.recv_stderr(4096).decode(errors="replace")
    except OSError:
        return ()
    return [line[line.index("dial tcp") :] for line in text.splitlines() if "dial tcp" in line]
