"""The way to each peer's pods: a route and, through the tunnel, a neighbour and an FDB entry."""

import errno
import os
from collections.abc import Iterator, Sequence
from functools import partial
from socket import AF_BRIDGE, AF_INET
from typing import NamedTuple

from pyroute2 import IPRoute, NetlinkError

from lbforge.agent.network.links import Uplink
from lbforge.agent.network.topology import Peer, tunnel_mac
from lbforge.errors import LbforgeError

# Marks our routes: `ip route show proto 108`.
PROTOCOL = 108
MAIN_TABLE = 254
RTNH_F_ONLINK = 4
NUD_PERMANENT = 0x80
NTF_SELF = 2


class PeerError(LbforgeError):
    """Some peers cannot be reached; the way to all others is in place."""


class Hop(NamedTuple):
    gateway: str
    link: int


def ensure_direct_routes(netlink: IPRoute, peers: Sequence[Peer], uplink: Uplink) -> Iterator[str]:
    hops = {peer: Hop(str(peer.address), uplink.index) for peer in peers}
    yield from _ensure_routes(netlink, hops, flags=0)


def ensure_tunnel_routes(netlink: IPRoute, peers: Sequence[Peer], tunnel: int) -> Iterator[str]:
    hops = {peer: Hop(str(peer.pod_cidr.network_address), tunnel) for peer in peers}
    macs = {peer: tunnel_mac(peer.pod_cidr) for peer in peers}
    forwarding = {(str(peer.address), macs[peer]) for peer in peers}
    neighbours = {(hops[peer].gateway, macs[peer]) for peer in peers}
    # The route comes last, or the kernel would ask by ARP for a neighbour that never answers.
    yield from _ensure_entries(netlink, tunnel, AF_BRIDGE, forwarding)
    yield from _ensure_entries(netlink, tunnel, AF_INET, neighbours)
    yield from _ensure_routes(netlink, hops, flags=RTNH_F_ONLINK)


def remove_routes(netlink: IPRoute) -> Iterator[str]:
    yield from _ensure_routes(netlink, {}, flags=0)


def _ensure_routes(netlink: IPRoute, hops: dict[Peer, Hop], flags: int) -> Iterator[str]:
    present = {
        f"{route.get_attr('RTA_DST') or '0.0.0.0'}/{route['dst_len']}": Hop(
            route.get_attr("RTA_GATEWAY"), route.get_attr("RTA_OIF")
        )
        for route in netlink.get_routes(family=AF_INET)
        if route["proto"] == PROTOCOL and route["table"] == MAIN_TABLE
    }
    failures = []
    for peer, hop in hops.items():
        destination = str(peer.pod_cidr)
        if present.get(destination) != hop:
            try:
                netlink.route(
                    "replace",
                    dst=destination,
                    gateway=hop.gateway,
                    oif=hop.link,
                    proto=PROTOCOL,
                    flags=flags,
                )
            except NetlinkError as error:
                why = os.strerror(error.code)
                if error.code == errno.ENETUNREACH and not flags & RTNH_F_ONLINK:
                    why = "it is not on this host's subnet, as network.backend: direct requires"
                failures.append(f"no route to the pods of {peer.name} ({peer.address}): {why}")
                continue
            yield f"routed {destination} to {peer.name} ({peer.address})"
        present.pop(destination, None)
    for destination in present:
        netlink.route("del", dst=destination, proto=PROTOCOL)
        yield f"removed the route to {destination}"
    if failures:
        raise PeerError("; ".join(failures))


def _ensure_entries(
    netlink: IPRoute, tunnel: int, family: int, wanted: set[tuple[str, str]]
) -> Iterator[str]:
    """Neighbours (AF_INET) and FDB entries (AF_BRIDGE) are both pairs of address and MAC."""
    kind, flags = ("neighbour", 0) if family == AF_INET else ("FDB entry", NTF_SELF)
    change = partial(netlink.neigh, family=family, ifindex=tunnel, state=NUD_PERMANENT, flags=flags)
    present = {
        (entry.get_attr("NDA_DST"), entry.get_attr("NDA_LLADDR"))
        for entry in netlink.get_neighbours(family=family)
        if entry["ifindex"] == tunnel and entry["state"] & NUD_PERMANENT
    }
    for address, mac in sorted(present - wanted):
        change("del", dst=address, lladdr=mac)
        yield f"removed {kind} {address} {mac}"
    for address, mac in sorted(wanted - present):
        change("replace", dst=address, lladdr=mac)
        yield f"added {kind} {address} {mac}"
