"""Giving up early on a silent host, for a command that only looks."""

import time
from collections.abc import Callable
from dataclasses import replace

from lbforge.hosts.errors import UnreachableError
from lbforge.hosts.host import Host
from lbforge.hosts.ssh.client import SshConnection
from lbforge.hosts.ssh.routes import CONNECT_SECONDS, Route
from lbforge.parallel import meanwhile

# The facts and Docker's first answers take about two logins' worth of round trips.
_LOGINS_TO_OPEN = 5


def hurried(route: Route, silence: float | None) -> Route:
    """A ProxyCommand, and a longer ConnectTimeout, keep the time that they are known to need."""
    if silence is None or route.seconds > CONNECT_SECONDS:
        return route
    return replace(route, seconds=silence, jump=route.jump and hurried(route.jump, silence))


def log_in_and_open(
    connection: SshConnection, open_host: Callable[[], Host], silence: float | None
) -> Host:
    started = time.monotonic()
    connection.connect()
    login_seconds = time.monotonic() - started
    if silence is None:
        return replace(open_host(), login_seconds=login_seconds)
    seconds = max(silence, _LOGINS_TO_OPEN * login_seconds)
    try:
        return replace(meanwhile(open_host).result(seconds), login_seconds=login_seconds)
    except TimeoutError:
        raise UnreachableError(
            f"{connection.name}: SSH works, but Docker or the shell gave no answer "
            f"in {seconds:.0f} s"
        ) from None
