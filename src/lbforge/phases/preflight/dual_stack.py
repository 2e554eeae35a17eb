"""A dual-stack cluster's hosts: each one's IPv6 address, and whether it can carry IPv6 pods."""

from collections.abc import Iterator
from ipaddress import ip_address

from lbforge.config.model import ClusterConfig
from lbforge.config.sections.ranges import labelled
from lbforge.hosts.facts import Facts
from lbforge.hosts.host import Host
from lbforge.state.model import StoredHost


def node_ipv6(host: Host | None, ip: str, known: StoredHost | None) -> str | None:
    """It stays for as long as the host has it, since a new one restarts the kubelet."""
    pinned = known.ip6 if known else None
    if host is None or pinned in host.facts.ipv6_addresses:
        return pinned
    uplink = _uplink(host.facts, ip)
    lasting = host.facts.lasting_ipv6
    candidates = [
        *(each for each in lasting if each.interface == uplink),
        *(each for each in lasting if each.has_default_route),
    ]
    return candidates[0].address if candidates else None


def ipv6_problems(config: ClusterConfig, host: Host, stored: StoredHost) -> Iterator[str]:
    if not config.dual_stack:
        return
    facts, network = host.facts, config.network
    if not facts.ipv6_enabled:
        yield (
            "IPv6 is disabled, and the cluster is dual-stack; set the sysctl "
            "net.ipv6.conf.all.disable_ipv6 to 0, and boot without ipv6.disable=1"
        )
        return
    uplink = _uplink(facts, stored.ip)
    subnets = [s.network for s in facts.subnets if s.interface == uplink and s.network.version == 6]
    is_on_link = stored.ip6 and any(ip_address(stored.ip6) in subnet for subnet in subnets)
    if network.plugin == "builtin" and network.backend == "direct" and not is_on_link:
        yield (
            f"network.backend: direct needs a global IPv6 address on the interface of {stored.ip}; "
            "add one, or use vxlan"
        )
    # Later, the pod network's own routes look like subnets.
    if not facts.cluster_id:
        for label, cidr in labelled(config.pod_ranges, config.service_ranges):
            if clash := next((subnet for subnet in subnets if subnet.overlaps(cidr)), None):
                yield f"{label} overlaps {clash}, the subnet of its {uplink}; choose another range"


def _uplink(facts: Facts, ip: str) -> str | None:
    if ip not in facts.addresses:
        return None
    return next((s.interface for s in facts.subnets if ip_address(ip) in s.network), None)
