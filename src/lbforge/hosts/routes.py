"""A host's addresses and routes, of both families and all tables, as `ip -oneline` prints them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import (
    IPv4Interface,
    IPv4Network,
    IPv6Interface,
    IPv6Network,
    ip_interface,
    ip_network,
)
from itertools import pairwise
from typing import NamedTuple

_WITHOUT_A_WAY = ("blackhole", "unreachable", "prohibit")


class Address(NamedTuple):
    link: str
    address: IPv4Interface | IPv6Interface


class Route(NamedTuple):
    network: IPv4Network | IPv6Network
    link: str | None = None
    table: str | None = None
    """None for the main one."""
    protocol: str | None = None


def parse_addresses(lines: Iterable[str]) -> Iterator[Address]:
    for _, link, _, address, *_ in map(str.split, lines):
        with suppress(ValueError):  # Another family.
            yield Address(link, ip_interface(address))


def parse_routes(lines: Iterable[str]) -> Iterator[Route]:
    for words in map(str.split, lines):
        after = dict(pairwise(words))
        with suppress(ValueError):  # The default route, a `throw`, or an address of its own.
            network = ip_network(words[words[0] in _WITHOUT_A_WAY])
            yield Route(network, after.get("dev"), after.get("table"), after.get("proto"))
