from ipaddress import IPv4Address, IPv4Network

import pytest

from lbforge.agent.network.topology import summarize_node, topology_of, tunnel_mac


def node(name, address, pod_cidr, created="2020"):
    return summarize_node(
        {
            "metadata": {"name": name, "creationTimestamp": created},
            "spec": {"podCIDR": pod_cidr},
            "status": {"addresses": [{"type": "InternalIP", "address": address}]},
        }
    )


def test_the_ipv4_half_of_a_dual_stack_node_is_used():
    addresses = [("ExternalIP", "203.0.113.1"), ("InternalIP", "fd::1"), ("InternalIP", "10.0.0.1")]
    summary = summarize_node(
        {
            "metadata": {"name": "a"},
            "spec": {"podCIDR": "fd00::/64", "podCIDRs": ["fd00::/64", "10.42.1.0/24"]},
            "status": {"addresses": [{"type": t, "address": a} for t, a in addresses]},
        }
    )
    assert (str(summary.address), str(summary.pod_cidr)) == ("10.0.0.1", "10.42.1.0/24")


@pytest.mark.parametrize(
    ("address", "pod_cidr", "reason"),
    [
        ("192.0.2.3", None, "no IPv4 podCIDR"),
        ("nonsense", "10.42.3.0/24", "no IPv4 InternalIP"),
        ("192.0.2.3", "0.0.0.0/0", "outside the cluster range"),
        ("192.0.2.3", "10.42.2.128/25", "overlaps that of peer"),
        ("192.0.2.3", "10.42.0.0/23", "overlaps that of self"),
        ("192.0.2.1", "10.42.3.0/24", "this host's address"),
        ("127.0.0.1", "10.42.3.0/24", "unusable"),
        ("224.0.0.1", "10.42.3.0/24", "unusable"),
        ("10.42.2.7", "10.42.3.0/24", "unusable"),
    ],
)
def test_a_bad_node_is_skipped_alone(address, pod_cidr, reason):
    nodes = [
        node("bad", address, pod_cidr, created="2021"),
        node("self", "192.0.2.1", "10.42.1.0/24"),
        node("peer", "192.0.2.2", "10.42.2.0/24"),
    ]
    topology = topology_of(nodes, "self", IPv4Address("192.0.2.1"), IPv4Network("10.42.0.0/16"))
    assert str(topology.pod_cidr) == "10.42.1.0/24"
    assert [peer.name for peer in topology.peers] == ["peer"]
    assert reason in topology.skipped["bad"]


def test_the_mac_rule_holds_between_versions_of_the_agent():
    assert tunnel_mac(IPv4Network("10.42.3.0/24")) == "02:6c:0a:2a:03:00"
