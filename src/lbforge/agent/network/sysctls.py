"""The kernel settings that pod traffic needs."""

from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path
from socket import AF_INET, AF_INET6, if_indextoname

from pyroute2 import IPRoute

from lbforge.agent.commands import run_command
from lbforge.agent.network.links import find_uplink
from lbforge.errors import LbforgeError

FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
# Without it, a Service's reply from a pod on the same bridge skips the reverse translation.
BRIDGE_FILTERING = Path("/proc/sys/net/bridge/bridge-nf-call-iptables")
BRIDGE_FILTERING6 = Path("/proc/sys/net/bridge/bridge-nf-call-ip6tables")
IPV6_LINKS = Path("/proc/sys/net/ipv6/conf")
RTPROT_RA = 9


def ensure_sysctls(*, ipv6: bool) -> Iterator[str]:
    yield from _enable(FORWARDING)
    if not BRIDGE_FILTERING.exists():
        try:
            run_command("modprobe", "br_netfilter")
        except LbforgeError as error:
            raise LbforgeError(f"the kernel module br_netfilter is needed: {error}") from error
        yield "loaded br_netfilter"
    yield from _enable(BRIDGE_FILTERING)
    if ipv6:
        yield from _enable(BRIDGE_FILTERING6)


def ensure_ipv6_forwarding(netlink: IPRoute, node_ip: IPv4Address) -> Iterator[str]:
    """A host that starts to forward drops what it has learned from router advertisements and
    hears no more, except on links where accept_ra is 2.
    """
    if not IPV6_LINKS.exists() or _read(IPV6_LINKS / "default/disable_ipv6") != "0":
        raise LbforgeError("IPv6 is disabled on this host, and the cluster is dual-stack")
    forwarding = IPV6_LINKS / "all/forwarding"
    if _read(forwarding) != "0":
        return
    for name in sorted(_outward_links(netlink, node_ip)):
        accept_ra = IPV6_LINKS / name / "accept_ra"
        if accept_ra.exists() and _read(accept_ra) == "1":
            accept_ra.write_text("2")
            yield f"set accept_ra of {name} to 2"
    forwarding.write_text("1")
    yield "turned IPv6 forwarding on"


def _outward_links(netlink: IPRoute, node_ip: IPv4Address) -> set[str]:
    """Not every link, or a container could pose as the host's router. After a boot, the first
    advertisement may be yet to come.
    """
    indexes = {
        route.get_attr("RTA_OIF")
        for family in (AF_INET, AF_INET6)
        for route in netlink.get_routes(family=family)
        if route["dst_len"] == 0 or route["proto"] == RTPROT_RA
    }
    return {find_uplink(netlink, node_ip).name, *map(if_indextoname, filter(None, indexes))}


def _read(path: Path) -> str:
    return path.read_text().strip()


def _enable(path: Path) -> Iterator[str]:
    if _read(path) != "1":
        path.write_text("1")
        yield f"set {path.name} to 1"
