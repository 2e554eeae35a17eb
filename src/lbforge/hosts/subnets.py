"""A host's own subnets and IPv6 addresses, from the lines of /proc/net."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

_GATEWAY, _REJECT, _LOCAL = 0x2, 0x200, 0x80000000
_TEMPORARY, _DUPLICATE, _DEPRECATED, _PERMANENT = 0x1, 0x8, 0x20, 0x80


class Subnet(NamedTuple):
    interface: str
    network: IPv4Network | IPv6Network


class LastingAddress(NamedTuple):
    interface: str
    address: str
    has_default_route: bool


def parse_subnets(ipv4_routes: Iterable[str], ipv6_routes: Iterable[str]) -> tuple[Subnet, ...]:
    """The networks that the host reaches without a router, the narrowest first."""
    found = []
    for line in ipv4_routes:
        interface, destination, _, flags, _, _, _, mask, *_ = line.split()
        if not int(flags, 16) & (_GATEWAY | _REJECT):
            # In the host's byte order, and every supported architecture is little-endian.
            start = IPv4Address(bytes.fromhex(destination)[::-1])
            found.append(Subnet(interface, IPv4Network((start, int(mask, 16).bit_count()))))
    for line in ipv6_routes:
        destination, length, *_, flags, interface = line.split()
        if not int(flags, 16) & (_GATEWAY | _REJECT | _LOCAL):
            network = IPv6Network((int(destination, 16), int(length, 16)), strict=False)
            found.append(Subnet(interface, network))
    real = (s for s in found if 0 < s.network.prefixlen < s.network.max_prefixlen)
    return tuple(sorted(real, key=lambda subnet: -subnet.network.prefixlen))


def parse_ipv6_addresses(lines: Iterable[str]) -> frozenset[str]:
    return frozenset(str(IPv6Address(int(line.split()[0], 16))) for line in lines)


def parse_lasting_addresses(
    lines: Iterable[str], ipv6_routes: Iterable[str]
) -> tuple[LastingAddress, ...]:
    """The global IPv6 addresses that can stand for the host, static ones first.

    keepalived marks a virtual address as deprecated, which leaves those out.
    """
    outward = {fields[-1] for fields in map(str.split, ipv6_routes) if fields[1] == "00"} - {"lo"}
    found = []
    for address, _, _, scope, flags, interface in map(str.split, lines):
        if scope == "00" and not int(flags, 16) & (_TEMPORARY | _DUPLICATE | _DEPRECATED):
            found.append((not int(flags, 16) & _PERMANENT, int(address, 16), interface))
    return tuple(
        LastingAddress(interface, str(IPv6Address(number)), interface in outward)
        for _, number, interface in sorted(found)
    )
