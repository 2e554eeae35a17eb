"""What a rule of nftables is taken to do with a packet."""

import json

import pytest

from lbforge.hosts.firewall.nftables import parse_nftables
from lbforge.phases.preflight.firewall import Flow, packet_of


@pytest.mark.parametrize(
    ("left", "right", "drops"),
    [
        ({"payload": {"protocol": "ether", "field": "saddr"}}, "02:00:00:00:00:01", False),
        ({"payload": {"protocol": "vlan", "field": "id"}}, 7, False),
        ({"meta": {"key": "protocol"}}, "ip", False),
        ({"payload": {"protocol": "ip", "field": "protocol"}}, "udp", True),
        ({"payload": {"protocol": "icmp", "field": "type"}}, "echo-request", True),
    ],
)
def test_a_rule_about_the_link_layer_counts_in_the_traffics_favour(left, right, drops):
    chain = {"family": "inet", "table": "t", "name": "in", "hook": "input", "policy": "drop"}
    accept = [{"match": {"op": "==", "left": left, "right": right}}, {"accept": None}]
    listing = {"nftables": [{"chain": chain}, {"rule": {"chain": "in", "expr": accept}}]}
    (found,) = parse_nftables(json.dumps(listing))
    packet = packet_of(Flow("input", "tcp", 10250), "192.0.2.1", "192.0.2.2", "eth0")
    assert found.drops(packet) == drops
