"""Pure: from the Node list to this host's pod range and its peers."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from lbforge.kube.client import Object


@dataclass(frozen=True)
class Node:
    """All that the network needs of a Node; other changes to it wake nothing."""

    name: str
    created: str
    address: IPv4Address | None
    pod_cidr: IPv4Network | None


@dataclass(frozen=True)
class Peer:
    name: str
    address: IPv4Address
    pod_cidr: IPv4Network


@dataclass(frozen=True)
class Topology:
    pod_cidr: IPv4Network | None
    peers: tuple[Peer, ...]
    skipped: dict[str, str]  # Node name -> why it has no place in the network


def summarize_node(node: Object) -> Node:
    spec, status = node.get("spec") or {}, node.get("status") or {}
    addresses, ranges = [], []
    for entry in status.get("addresses") or ():
        if entry.get("type") == "InternalIP":
            with suppress(ValueError):
                addresses.append(IPv4Address(entry.get("address")))
    for text in spec.get("podCIDRs") or [spec.get("podCIDR")]:
        with suppress(ValueError):
            ranges.append(IPv4Network(text, strict=False))
    return Node(
        name=node["metadata"]["name"],
        created=node["metadata"].get("creationTimestamp", ""),
        address=next(iter(addresses), None),
        pod_cidr=next(iter(ranges), None),
    )


def topology_of(
    nodes: Iterable[Node], own_name: str, own_address: IPv4Address, cluster_cidr: IPv4Network
) -> Topology:
    own_cidr = None
    peers, skipped = [], {}
    claimed: list[tuple[int, int, str]] = []
    # Oldest first, so that every host settles a clash alike, and against the newcomer.
    for node in sorted(nodes, key=lambda node: (node.created, node.name)):
        cidr, address = node.pod_cidr, node.address
        if cidr is None:
            skipped[node.name] = "has no IPv4 podCIDR yet"
            continue
        first, last = int(cidr.network_address), int(cidr.broadcast_address)
        rival = next((name for low, high, name in claimed if low <= last and first <= high), None)
        if not cidr.subnet_of(cluster_cidr):
            skipped[node.name] = f"has podCIDR {cidr}, outside the cluster range {cluster_cidr}"
            continue
        if rival is not None:
            skipped[node.name] = f"has podCIDR {cidr}, which overlaps that of {rival}"
            continue
        claimed.append((first, last, node.name))
        if node.name == own_name:
            own_cidr = cidr
        elif address is None:
            skipped[node.name] = "has no IPv4 InternalIP yet"
        elif address == own_address:
            skipped[node.name] = f"has this host's address {address}"
        elif address in cluster_cidr or not _is_unicast(address):
            skipped[node.name] = f"has the unusable InternalIP {address}"
        else:
            peers.append(Peer(node.name, address, cidr))
    return Topology(own_cidr, tuple(peers), skipped)


def tunnel_mac(pod_cidr: IPv4Network) -> str:
    """Every host can work out every other's MAC, so none has to publish it."""
    return (b"\x02\x6c" + pod_cidr.network_address.packed).hex(":")


def _is_unicast(address: IPv4Address) -> bool:
    return not (
        address.is_loopback or address.is_multicast or address.is_unspecified or address.is_reserved
    )
