"""What the layout asks of one node, given what that node can do. Pure."""

from collections.abc import Callable, Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from lbforge.agent.events import Notice
from lbforge.balancer.forwarding import RELAY, Route
from lbforge.balancer.layout import Forward, Layout, Listener, parsed, version_of


class Link(NamedTuple):
    interface: str
    subnet: IPv4Network | IPv6Network


class Abilities(NamedTuple):
    links: Sequence[Link]
    """Longest prefix first."""
    has_ipvs: Callable[[], bool]


class Assignment(NamedTuple):
    addresses: list[str]
    closed: list[str]
    routes: list[Route]
    notices: list[Notice]


def link_to(address: str, links: Sequence[Link]) -> str | None:
    return next((link.interface for link in links if parsed(address) in link.subnet), None)


def assignment_of(layout: Layout, node: str, abilities: Abilities) -> Assignment:
    addresses = [a for group in layout.groups if node in group.nodes for a in group.addresses]
    assignment = Assignment(addresses, [], [], [])
    for address in addresses:
        owner, forward = layout.owners[address], layout.forwards.get(address)
        # An address that is only held is there for the host's own ports.
        if forward or owner.kind == "Service":
            assignment.closed.append(address)
        for listener in forward.listeners if forward else ():
            assert forward is not None
            route, remarks = _route(address, forward, listener, abilities)
            assignment.routes.extend([route] if route else [])
            for reason, remark in remarks:
                message = f"{address} port {listener.port}/{listener.protocol} on {node}: {remark}"
                assignment.notices.append(Notice(owner, reason, message))
    return assignment


def _route(
    address: str, forward: Forward, listener: Listener, abilities: Abilities
) -> tuple[Route | None, list[tuple[str, str]]]:
    # A dual-stack pod is listed once for each family.
    alike = tuple(s for s in listener.servers if version_of(s.address) == version_of(address))
    servers = alike or listener.servers
    method, protocol, port = forward.method, listener.protocol, listener.port
    route = Route(address, protocol, port, method, forward.persistence, servers)
    if method == "PROXY":
        return _by_haproxy(route, "PROXY is for TCP alone")
    if not abilities.has_ipvs():
        obstacle = "the kernel has no IPVS"
    elif servers and not alike:
        obstacle = f"no endpoint has an IPv{version_of(address)} address"
    else:
        return _direct(route, abilities) if method == "DR" else (route, [])
    if method == "DR":
        return None, [("NotForwarded", f"DR is not possible, as {obstacle}")]
    relayed, remarks = _by_haproxy(route._replace(method=RELAY), obstacle)
    return relayed, remarks or [("FellBack", f"{obstacle}, so HAProxy stands in for NAT")]


def _by_haproxy(route: Route, obstacle: str) -> tuple[Route | None, list[tuple[str, str]]]:
    if route.protocol != "TCP":
        return None, [("NotForwarded", f"{obstacle}, and HAProxy cannot carry {route.protocol}")]
    return route, []


def _direct(route: Route, abilities: Abilities) -> tuple[Route, list[tuple[str, str]]]:
    """DR changes only a packet's link-layer address."""
    usable, remarks = [], set()
    for server in route.servers:
        if server.port != route.port:
            remarks.add("DR cannot change the port, so endpoints with another are left out")
        elif not link_to(server.address, abilities.links):
            remarks.add("DR needs endpoints on the node's own link, so others are left out")
        else:
            usable.append(server)
    return route._replace(servers=tuple(usable)), [("NotForwarded", text) for text in remarks]
