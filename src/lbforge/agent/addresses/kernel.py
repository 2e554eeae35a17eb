"""This host's links, ports and IPVS table."""

import errno
import json
import logging
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_interface
from pathlib import Path

from lbforge.agent.addresses.duties import Link
from lbforge.agent.commands import run_command
from lbforge.agent.network.cni import BRIDGE
from lbforge.agent.network.links import TUNNEL
from lbforge.balancer.forwarding import Route, virtual_servers
from lbforge.errors import LbforgeError

IPVS_TABLE = Path("/proc/net/ip_vs")
IPVS_SETTINGS = Path("/proc/sys/net/ipv4/vs")
# Masquerading needs the first. The others end what still points at a server that is gone.
IPVS_SWITCHES = ("conntrack", "expire_nodest_conn", "expire_quiescent_template")
IP_FREEBIND = 15

log = logging.getLogger(__name__)

Table = dict[tuple[str, str, int], set[tuple[str, int, int]]]


def read_links(node_ip: str) -> tuple[list[Link], str]:
    """The subnets that this host is on, and the interface that has the node's address."""
    links, own = [], None
    for found in json.loads(run_command("ip", "-json", "address", "show", "up")):
        name = found.get("ifname", "")
        if name in ("lo", BRIDGE, TUNNEL) or not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            continue
        for entry in found["addr_info"]:
            own = name if entry["local"] == node_ip else own
            if entry["prefixlen"] != (32 if entry["family"] == "inet" else 128):
                subnet = ip_interface(f"{entry['local']}/{entry['prefixlen']}").network
                links.append(Link(name, subnet))
    if own is None:
        raise LbforgeError(f"no interface has this node's address {node_ip}")
    return sorted(links, key=lambda link: (-link.subnet.prefixlen, link.interface)), own


def has_interface(name: str) -> bool:
    return any(found == name for _, found in socket.if_nameindex())


def may_listen(address: str, port: int) -> bool:
    """As HAProxy would bind it. One port that it cannot have would fail its whole reload."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            trial.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
            trial.bind((address, port))
    except OSError as error:
        return error.errno not in (errno.EADDRINUSE, errno.EAFNOSUPPORT)
    return True


class Ipvs:
    def __init__(self) -> None:
        self._tried_to_load = False

    def is_available(self) -> bool:
        """Loads and sets it up when it is first needed."""
        if not self._tried_to_load:
            self._tried_to_load = True
            with suppress(LbforgeError):
                run_command("modprobe", "--all", "ip_vs", "ip_vs_wlc")
            try:
                for name in IPVS_SWITCHES:
                    (IPVS_SETTINGS / name).write_text("1")
            except OSError as error:
                log.info("IPVS cannot be set up: %s", error)
        return IPVS_TABLE.exists()


def ipvs_differs(routes: Iterable[Route]) -> bool:
    """Only in our own virtual servers."""
    wanted = {
        (r.protocol, r.address, r.port): {(s.address, s.port, int(s.ready)) for s in r.servers}
        for r in virtual_servers(routes)
    }
    found = parse_ipvs(IPVS_TABLE.read_text()) if wanted else {}
    return any(found.get(key) != servers for key, servers in wanted.items())


def parse_ipvs(text: str) -> Table:
    table: Table = {}
    servers: set[tuple[str, int, int]] = set()
    for line in text.splitlines()[3:]:
        kind, where, *rest = line.split()
        if kind == "->":
            servers.add((*_socket_address(where), int(rest[1])))
        else:
            servers = set()
            if kind != "FWM":
                table[kind, *_socket_address(where)] = servers
    return table


def _socket_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    ip = ip_address(host[1:-1]) if host.startswith("[") else ip_address(bytes.fromhex(host))
    return str(ip), int(port, 16)
