from dataclasses import replace
from ipaddress import IPv6Address, ip_network

import pytest

from lbforge.cluster.desired.state import node_ipv6
from lbforge.errors import RefusedError
from lbforge.hosts.subnets import Subnet, parse_ipv6_addresses, parse_lasting_addresses
from lbforge.phases.preflight.dual_stack import ipv6_problems
from lbforge.state.model import StoredHost
from tests.unit.commands.fake_hosts import Machine, as_host
from tests.unit.plan.clusters import flags, make_cluster, make_config, processes, roles

PODS, SERVICES = "10.42.0.0/16,fd00:42::/56", "10.43.0.0/16,fd00:43::/112"
DUAL = {
    "kube-api": {"service_cluster_ip_range": SERVICES},
    "kube-controller": {"cluster_cidr": PODS},
}
IP, ZERO = "192.0.2.1", "0" * 32
STATIC, LEARNED, TEMPORARY, VIRTUAL, DUPLICATE = "80", "00", "01", "a0", "c8"


def host_with(*addresses, default_route="lo", **facts):
    """Each address is (address, interface, flags)."""
    lines = [f"{IPv6Address(a).packed.hex()} 02 40 00 {bits} {link}" for a, link, bits in addresses]
    lines.append(f"{IPv6Address('fe80::1').packed.hex()} 02 40 20 80 eth0")
    route = f"{ZERO} 00 {ZERO} 00 {ZERO} 00000400 00000001 00000000 00000003 {default_route}"
    host = as_host(make_config().nodes[0], Machine("cp1", None), None)
    subnets = [Subnet(link, ip_network(f"{a}/64", strict=False)) for a, link, _ in addresses]
    host.facts = replace(
        host.facts,
        ipv6_addresses=parse_ipv6_addresses(lines),
        lasting_ipv6=parse_lasting_addresses(lines, [route]),
        subnets=(*subnets, *host.facts.subnets),
        **facts,
    )
    return host


def stored(ip6):
    return StoredHost(address=IP, internal_address=IP, ip=IP, ip6=ip6, roles=())


@pytest.mark.parametrize(
    ("addresses", "chosen"),
    [
        ([("2001:db8::1", "eth0", LEARNED), ("2001:db8::2", "eth0", STATIC)], "2001:db8::2"),
        ([("2001:db8:1::1", "wan", STATIC), ("fd00::1", "eth0", LEARNED)], "fd00::1"),
        ([("2001:db8::1", "docker0", STATIC), ("2001:db8:1::1", "wan", LEARNED)], "2001:db8:1::1"),
        ([("2001:db8::1", "eth0", bits) for bits in (TEMPORARY, VIRTUAL, DUPLICATE)], None),
    ],
)
def test_a_nodes_ipv6_address_is_one_that_lasts_on_its_own_link_or_its_way_out(addresses, chosen):
    assert node_ipv6(host_with(*addresses, default_route="wan"), IP, None) == chosen


def test_the_address_stays_until_the_host_is_seen_without_it():
    old, new = ("2001:db8::9", "eth0", LEARNED), ("2001:db8::1", "eth0", STATIC)
    known = stored(old[0])
    assert node_ipv6(host_with(old, new), IP, known) == old[0]
    assert node_ipv6(None, IP, known) == old[0]
    assert node_ipv6(host_with(new), IP, known) == new[0]


@pytest.mark.parametrize(
    ("host", "network", "expected"),
    [
        (host_with(ipv6_enabled=False), {"plugin": "none"}, "IPv6 is disabled"),
        (host_with(), {}, None),
        (host_with(), {"backend": "direct"}, "direct needs a global IPv6 address"),
        (host_with(), {"backend": "direct", "plugin": "none"}, None),
        (host_with(("2001:db8::1", "eth0", STATIC)), {"backend": "direct"}, None),
    ],
)
def test_preflight(host, network, expected):
    known = stored(node_ipv6(host, IP, None))
    problems = list(ipv6_problems(make_config(services=DUAL, network=network), host, known))
    assert [expected in problem for problem in problems] == ([True] if expected else [])
    assert not list(ipv6_problems(make_config(network=network), host, known))


@pytest.mark.parametrize("plugin", ["builtin", "none"])
def test_each_component_gets_both_ranges(plugin):
    cluster = make_cluster(services=DUAL, network={"plugin": plugin})
    first, *others = cluster.members
    cluster = replace(cluster, members=(replace(first, ip6="2001:db8::1"), *others))
    planned = processes(cluster)
    assert flags(planned["kubelet"])["node-ip"] == f"{IP},2001:db8::1"
    assert flags(processes(cluster, "cp2")["kubelet"])["node-ip"] == "192.0.2.2"
    for name in ("kube-proxy", "kube-controller-manager"):
        assert flags(planned[name])["cluster-cidr"] == PODS
    for name in ("kube-apiserver", "kube-controller-manager"):
        assert flags(planned[name])["service-cluster-ip-range"] == SERVICES
    assert cluster.api_service_ip == "10.43.0.1"


def test_a_live_cluster_cannot_become_dual_stack(running):
    world = running(roles(1, 0))
    with pytest.raises(RefusedError, match=f"is {PODS}, but the cluster has 10.42.0.0/16"):
        world.run(services=DUAL)
    assert world.events == []
