"""This host's links."""

import json
import re
import socket
from ipaddress import ip_interface

from lbforge.agent.addresses.assignment import Link
from lbforge.agent.commands import run_command
from lbforge.agent.network.cni import BRIDGE
from lbforge.agent.network.links import TUNNEL
from lbforge.errors import LbforgeError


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
