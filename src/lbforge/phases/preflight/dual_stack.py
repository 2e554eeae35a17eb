"""Whether a dual-stack cluster's host can carry IPv6 pods."""

from collections.abc import Iterator
from ipaddress import ip_address

from lbforge.cluster.desired.state import uplink_of
from lbforge.cluster.observed import ObservedHost
from lbforge.config.model import ClusterConfig
from lbforge.state.model import StoredHost


def ipv6_problems(config: ClusterConfig, host: ObservedHost, stored: StoredHost) -> Iterator[str]:
    if not config.dual_stack:
        return
    facts, network = host.facts, config.network
    if not facts.ipv6_enabled:
        yield (
            "IPv6 is disabled, and the cluster is dual-stack; set the sysctl "
            "net.ipv6.conf.all.disable_ipv6 to 0, and boot without ipv6.disable=1"
        )
        return
    uplink = uplink_of(facts, stored.ip)
    subnets = [s.network for s in facts.subnets if s.interface == uplink and s.network.version == 6]
    is_on_link = stored.ip6 and any(ip_address(stored.ip6) in subnet for subnet in subnets)
    if network.plugin == "builtin" and network.backend == "direct" and not is_on_link:
        yield (
            f"network.backend: direct needs a global IPv6 address on the interface of {stored.ip}; "
            "add one, or use vxlan"
        )
