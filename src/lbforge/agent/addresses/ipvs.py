"""The kernel's IPVS table. keepalived writes it, and believes that what it wrote still holds."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from lbforge.agent.commands import run_command
from lbforge.balancer.forwarding import Route, socket_text, virtual_servers
from lbforge.errors import LbforgeError

TABLE = Path("/proc/net/ip_vs")
SETTINGS = Path("/proc/sys/net/ipv4/vs")
# Masquerading needs the first. The others end what still points at a server that is gone.
SWITCHES = ("conntrack", "expire_nodest_conn", "expire_quiescent_template")
# keepalived has long had its turn by then.
SETTLING_SECONDS = 5

log = logging.getLogger(__name__)

Weights = dict[tuple[str, int], int]
Table = dict[tuple[str, str, int], Weights]


class Ipvs:
    def __init__(self) -> None:
        self._tried_to_load = False
        self._wanted: list[Route] = []
        self._since = 0.0

    def is_available(self) -> bool:
        """Loads and sets it up when it is first needed."""
        if not self._tried_to_load:
            self._tried_to_load = True
            with suppress(LbforgeError):
                run_command("modprobe", "--all", "ip_vs", "ip_vs_wlc")
            try:
                for name in SWITCHES:
                    (SETTINGS / name).write_text("1")
            except OSError as error:
                log.info("IPVS cannot be set up: %s", error)
        return TABLE.exists()

    def mend(self, routes: Iterable[Route]) -> None:
        wanted = virtual_servers(routes)
        if wanted != self._wanted:
            self._wanted, self._since = wanted, time.monotonic()
        elif wanted and time.monotonic() - self._since > SETTLING_SECONDS:
            commands = list(repairs(wanted, parse_table(TABLE.read_text())))
            if commands:
                log.info("the IPVS table differs from the layout: %s", "; ".join(commands[:5]))
                run_command("ipvsadm", "--restore", stdin="\n".join([*commands, ""]))


def repairs(wanted: Iterable[Route], found: Table) -> Iterator[str]:
    """For ipvsadm. They touch only our own virtual servers, and of those only what differs."""
    for route in wanted:
        service = f"--{route.protocol.lower()}-service {socket_text(route.address, route.port)}"
        weights = found.get((route.protocol, route.address, route.port))
        if weights is None:
            yield f"-A {service} -s wlc" + (f" -p {route.persistence}" if route.persistence else "")
        strays, method = dict(weights or {}), "-g" if route.method == "DR" else "-m"
        for address, port, ready in route.servers:
            if (weight := strays.pop((address, port), None)) != ready:
                verb = "-a" if weight is None else "-e"
                yield f"{verb} {service} -r {socket_text(address, port)} {method} -w {ready:d}"
        yield from (f"-d {service} -r {socket_text(*stray)}" for stray in strays)


def parse_table(text: str) -> Table:
    table: Table = {}
    weights: Weights = {}
    for line in text.splitlines()[3:]:
        kind, where, *rest = line.split()
        if kind == "->":
            weights[_socket_address(where)] = int(rest[1])
        else:
            weights = {}
            if kind != "FWM":
                table[kind, *_socket_address(where)] = weights
    return table


def _socket_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    ip = ip_address(host[1:-1]) if host.startswith("[") else ip_address(bytes.fromhex(host))
    return str(ip), int(port, 16)
