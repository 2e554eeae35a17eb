"""From a route to a connection that is logged in."""

import logging
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext

from paramiko import Channel
from paramiko.ssh_exception import IncompatiblePeer
from tenacity import Retrying, retry_if_exception_type, wait_random_exponential

from lbforge.errors import LbforgeError
from lbforge.hosts.errors import DroppedError, UnreachableError
from lbforge.hosts.ssh.agent import SIGN_SECONDS
from lbforge.hosts.ssh.authentication import authenticate
from lbforge.hosts.ssh.certificates import SUFFIX
from lbforge.hosts.ssh.credentials import Offer
from lbforge.hosts.ssh.hostkeys import HostKeyPolicy
from lbforge.hosts.ssh.proxy import ProxyCommand
from lbforge.hosts.ssh.routes import Route
from lbforge.hosts.ssh.transport import BROKEN, SshTransport

Forward = Callable[[str, int, float], Channel]
"""Has a jump host connect to an address and a port, within some seconds."""

ATTEMPTS = 7
SILENT_ATTEMPTS = 2
# Proxy commands mostly lead through one bastion, whose MaxStartups is 10 by default. Those that it
# turns away try again one at a time.
_FIRST_TRIES, _LATER_TRIES = threading.Semaphore(8), threading.Semaphore(1)
_TURNED_AWAY = re.compile(r"exchange_identification|Connection (reset|closed)|MaxStartups")

_REROUTED = "the SSH config chose this route; `ssh_config: none` in the cluster file turns that off"

log = logging.getLogger(__name__)


class _SilentProxyError(DroppedError):
    """A ProxyCommand ended without a word, as nc does for a dead host."""


def log_in(
    route: Route,
    offer: Offer,
    host_keys: HostKeyPolicy,
    forward: Forward | None,
    later_tries: threading.Semaphore = _LATER_TRIES,
) -> SshTransport:
    failures: list[LbforgeError] = []

    def has_had_enough(_: object) -> bool:
        silent = sum(isinstance(failure, _SilentProxyError) for failure in failures)
        return len(failures) >= ATTEMPTS or silent >= SILENT_ATTEMPTS

    retrying = Retrying(
        retry=retry_if_exception_type(DroppedError),
        stop=has_had_enough,
        wait=wait_random_exponential(0.2, max=2),
        reraise=True,
    )

    def attempt() -> SshTransport:
        was_turned_away = failures and not isinstance(failures[-1], _SilentProxyError)
        turns = later_tries if was_turned_away else _FIRST_TRIES
        with turns if route.command else nullcontext():
            try:
                return _attempt(route, offer, host_keys, forward)
            except LbforgeError as error:
                log.debug("%s", error.message)
                failures.append(error)
                raise

    try:
        return retrying(attempt)
    except UnreachableError as error:
        hint = error.hint
        if route.is_changed_by_ssh_config and _REROUTED not in hint:
            hint = f"{hint}\n{_REROUTED}".lstrip()
        # No DroppedError: it has had its retries, and the callers' would multiply them.
        raise UnreachableError(error.message, details=error.details, hint=hint) from None


def _attempt(
    route: Route, offer: Offer, host_keys: HostKeyPolicy, forward: Forward | None
) -> SshTransport:
    log.debug("%s: connecting to %s%s", route.name, route.place, _way(route))
    proxy = None
    try:
        proxy = ProxyCommand(route.command) if route.command else None
        transport = SshTransport(proxy.socket if proxy else _open_socket(route, forward))
    except OSError as error:
        raise _unreached(route, error) from None
    deadline = time.monotonic() + route.seconds
    try:
        _choose_algorithms(transport, route, host_keys)
        transport.banner_timeout = route.seconds
        transport.auth_timeout = route.seconds + SIGN_SECONDS
        transport.start_client(timeout=route.seconds * 2)
        shown = transport.get_remote_server_key()
        log.debug("%s: %s shows %s", route.name, transport.remote_version, shown.fingerprint)
        if not route.rules.allowed("HostKeyAlgorithms", [transport.host_key_type or ""]):
            # paramiko adds the certificate of each type to its offer.
            raise IncompatiblePeer("it has no host key that HostKeyAlgorithms allows")
        host_keys.check(route, shown, transport.getpeername()[0] if route.is_direct else None)
        authenticate(transport, route, offer)
    except BaseException as error:
        transport.close()
        if isinstance(error, IncompatiblePeer):
            raise UnreachableError(f"{route.name}: {error}") from None
        if isinstance(error, BROKEN):
            raise _broken(
                route, transport, proxy, error, late=time.monotonic() >= deadline
            ) from None
        raise
    log.debug("%s: logged in as %s", route.name, route.user)
    transport.watch(route.probe_seconds)
    return transport


def _choose_algorithms(transport: SshTransport, route: Route, host_keys: HostKeyPolicy) -> None:
    options, allowed = transport.get_security_options(), route.rules.allowed
    macs = allowed("MACs", options.digests)
    # GCM needs no separate MAC, which speeds up image delivery.
    ciphers = [cipher for cipher in allowed("Ciphers", options.ciphers) if macs or "gcm" in cipher]
    options.ciphers = sorted(ciphers, key=lambda cipher: "gcm" not in cipher)
    options.digests = macs or options.digests
    options.kex = allowed("KexAlgorithms", options.kex)
    options.key_types = host_keys.ranked(route, options.key_types)
    for keyword, chosen in {
        "Ciphers" if macs else "Ciphers and MACs": options.ciphers,
        "KexAlgorithms": options.kex,
        "HostKeyAlgorithms": options.key_types,
    }.items():
        if not chosen:
            raise IncompatiblePeer(f"lbforge supports none of the SSH config's {keyword}")
    transport.disabled_algorithms = {
        "pubkeys": [
            name
            for name in transport.preferred_pubkeys
            if not allowed("PubkeyAcceptedAlgorithms", [name, name + SUFFIX])
        ]
    }


def _open_socket(route: Route, forward: Forward | None) -> socket.socket | Channel:
    seconds = route.reach_seconds or route.seconds
    if forward:
        return forward(route.hostname, route.port, seconds)
    connection = socket.create_connection((route.hostname, route.port), seconds)
    # Docker requests are written in two parts; Nagle's algorithm would add 40 ms to each.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _way(route: Route) -> str:
    if route.jump:
        return f" through the {route.jump.name}"
    return " through its ProxyCommand" if route.command else ""


def _unreached(route: Route, error: OSError) -> UnreachableError:
    unnamed = isinstance(error, socket.gaierror)
    return UnreachableError(
        f"{route.name}: cannot reach sshd at {route.place}{_way(route)}: {error.strerror or error}",
        hint="the name is neither in DNS nor a Host with a HostName in the SSH config" * unnamed,
    )


def _broken(
    route: Route,
    transport: SshTransport,
    proxy: ProxyCommand | None,
    error: Exception,
    *,
    late: bool,
) -> UnreachableError:
    failed, said = f"{route.name}: the SSH handshake failed", transport.first_line.strip()[:200]
    kind = UnreachableError if late else DroppedError
    if transport.remote_version:
        reason = transport.end_reason or str(error) or "the connection ended"
        return kind(f"{failed}: {'sshd stopped answering' if late else reason}")
    if proxy and not said and (words := "; ".join(proxy.last_words())):
        kind = kind if _TURNED_AWAY.search(words) else UnreachableError
        return kind(f"{route.name}: its ProxyCommand ({proxy.program}) failed: {words}")
    where = f"{route.place}{_way(route)}"
    if said and not re.search("MaxStartups|Not allowed at this time", said):
        return UnreachableError(f"{failed}: {where} is not an SSH server; it says {said!r}")
    if late:
        return kind(f"{failed}: {where} sent no greeting in {route.seconds:g} s")
    if proxy and not said:
        return _SilentProxyError(
            f"{route.name}: its ProxyCommand ({proxy.program}) {proxy.ending()} "
            f"before {route.place} sent a greeting",
            hint="check that the host is up, and run the command by hand",
        )
    return kind(
        f"{failed}: {where} hangs up at once" + (f", saying {said!r}" if said else ""),
        hint="sshd does so while it has MaxStartups logins pending, and under PerSourcePenalties",
    )
