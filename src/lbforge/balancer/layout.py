"""Who has which load-balanced address, which nodes announce it, and where it leads.

The elected agent keeps it in a ConfigMap, and every node follows that. Reading it checks each value
that goes into a configuration file, so none can be more than an address or a number.
"""

import base64
import gzip
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

from lbforge.agent_api.reference import ObjectReference
from lbforge.errors import LbforgeError

LAYOUT_NAMESPACE = "kube-system"
LAYOUT_NAME = "lbforge-addresses"
LAYOUT_COLLECTION = f"/api/v1/namespaces/{LAYOUT_NAMESPACE}/configmaps"
LAYOUT_PATH = f"{LAYOUT_COLLECTION}/{LAYOUT_NAME}"
METHODS = ("NAT", "DR", "PROXY")
PROTOCOLS = ("TCP", "UDP", "SCTP")
_KEY = "layout.json.gz"
_FORMAT = 1


class Server(NamedTuple):
    address: str
    port: int
    ready: bool
    """If not, it only finishes the connections that it has."""


class Listener(NamedTuple):
    protocol: str
    port: int
    servers: tuple[Server, ...]


class Forward(NamedTuple):
    method: str
    persistence: int
    """Seconds for which a client stays with its server, or 0."""
    listeners: tuple[Listener, ...]


class Group(NamedTuple):
    """Addresses that move together: one VRRP instance."""

    router_id: int
    home: str
    """The node that holds them whenever it can."""
    nodes: tuple[str, ...]
    """Those that may hold them, the best first."""
    former: tuple[str, ...]
    """The last that were dropped. They may not have heard, so they still get adverts."""
    addresses: tuple[str, ...]
    term: int = 0
    """Counts the changes of its first node."""


@dataclass(frozen=True)
class Layout:
    owners: Mapping[str, ObjectReference] = field(default_factory=dict)
    forwards: Mapping[str, Forward] = field(default_factory=dict)
    groups: tuple[Group, ...] = ()
    node_ips: Mapping[str, str] = field(default_factory=dict)
    last_router_id: int = 0


@lru_cache(maxsize=16384)
def canonical(text: str) -> str:
    """Raises ValueError for all but a plain address. A zone could hold any text."""
    if not isinstance(text, str) or "%" in text:
        raise ValueError(f"{text!r} is not an IP address")
    return str(ip_address(text))


@lru_cache(maxsize=16384)
def parsed(address: str) -> IPv4Address | IPv6Address:
    return ip_address(address)


def version_of(address: str) -> int:
    return 6 if ":" in address else 4


def in_order(addresses: Iterable[str]) -> list[str]:
    return sorted(addresses, key=lambda address: (version_of(address), int(parsed(address))))


def encode_layout(layout: Layout) -> dict[str, str]:
    """A ConfigMap's binaryData. Compressed, as every change reaches etcd and each node whole."""
    document = {"format": _FORMAT, **vars(layout)}
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return {_KEY: base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()}


def decode_layout(configmap: Mapping[str, Any]) -> Layout:
    try:
        raw = json.loads(gzip.decompress(base64.b64decode(configmap["binaryData"][_KEY])))
        if raw["format"] != _FORMAT:
            raise ValueError(f"its format is {raw['format']!r}, not {_FORMAT}")
        layout = Layout(
            {canonical(a): ObjectReference(*map(str, owner)) for a, owner in raw["owners"].items()},
            {canonical(a): _forward(*forward) for a, forward in raw["forwards"].items()},
            tuple(_group(*group) for group in raw["groups"]),
            {name: str(IPv4Address(ip)) for name, ip in raw["node_ips"].items()},
            _number(raw["last_router_id"], 0, 255),
        )
        for group in layout.groups:
            if not {*group.nodes, *group.former} <= layout.node_ips.keys() or not group.nodes:
                raise ValueError("a group's nodes are unknown")
            if not set(group.addresses) <= layout.owners.keys():
                raise ValueError("an address has no owner")
    except (LookupError, TypeError, ValueError, AttributeError, OSError, EOFError, zlib.error) as e:
        where = f"the ConfigMap {LAYOUT_NAMESPACE}/{LAYOUT_NAME}"
        raise LbforgeError(f"{where} cannot be read: {type(e).__name__}: {e}") from None
    return layout


def _forward(method: str, persistence: int, listeners: list[Any]) -> Forward:
    return Forward(
        METHODS[METHODS.index(method)],
        _number(persistence, 0, 86400),
        tuple(_listener(*listener) for listener in listeners),
    )


def _listener(protocol: str, port: int, servers: list[Any]) -> Listener:
    return Listener(
        PROTOCOLS[PROTOCOLS.index(protocol)],
        _number(port, 1, 65535),
        tuple(Server(canonical(a), _number(p, 1, 65535), bool(r)) for a, p, r in servers),
    )


def _group(
    router_id: int, home: str, nodes: list[str], former: list[str], addresses: list[str], term: int
) -> Group:
    return Group(
        _number(router_id, 1, 255),
        str(home),
        tuple(nodes),
        tuple(former),
        tuple(map(canonical, addresses)),
        _number(term, 0, 2**63),
    )


def _number(value: object, lowest: int, highest: int) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(f"{value!r} is not a number from {lowest} to {highest}")
    return value
