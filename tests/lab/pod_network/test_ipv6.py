"""The IPv6 half of a dual-stack pod network."""

import logging
import socket
import struct
from dataclasses import replace
from ipaddress import IPv6Address, IPv6Network

import pytest

from lbforge.agent.settings.main import Ipv6Ranges
from tests.lab.pod_network.hosts import node
from tests.unit.agent.namespaces import Namespace, eventually

RANGES = Ipv6Ranges(IPv6Network("fd00:42::/56"), IPv6Network("fd00:43::/112"))
LINKS = "/proc/sys/net/ipv6/conf"


def dual(number, address="2001:db8::{}"):
    return replace(
        node(number),
        address6=address and IPv6Address(address.format(number)),
        pod_cidr6=IPv6Network(f"fd00:42:0:{number}::/64"),
    )


NODES = [dual(1), dual(2)]


def start(host, nodes=NODES, **changes):
    host.sh("ip6tables -P FORWARD DROP")
    host.configure(ipv6=RANGES, **changes)
    return host.reconcile(nodes)


@pytest.fixture
def addressed(switch, one, two):
    switch.sh("ip address add 2001:db8::fe/64 dev lan nodad")
    for number, host in enumerate((one, two), 1):
        host.sh(f"ip address add 2001:db8::{number}/64 dev eth0 nodad")


@pytest.mark.usefixtures("addressed")
@pytest.mark.parametrize(
    ("iptables", "backend", "host_source"),
    [("nft", "vxlan", "fd00:42:0:1::1"), ("legacy", "direct", "2001:db8::1")],
    indirect=["iptables"],
)
def test_pods_reach_pods_hosts_and_the_outside(made, switch, one, two, backend, host_source):
    for host in (one, two):
        assert start(host, backend=backend) == (True, "ok")
    near, beside, far = (made(Namespace()) for _ in range(3))
    near_address = one.attach(near, version=6)
    beside_address = one.attach(beside, version=6)
    far_address = two.attach(far, host_port=80, version=6)

    assert near.seen_by(far, "10.42.2.2") == "10.42.1.2"
    assert near.seen_by(far, far_address) == near_address
    assert near.seen_by(beside, beside_address) == near_address
    assert one.seen_by(far, far_address) == host_source
    assert near.seen_by(two, "2001:db8::2") == "2001:db8::1"
    assert near.seen_by(switch, "2001:db8::fe") == "2001:db8::1"
    assert switch.seen_by(far, "2001:db8::2", 80) == "2001:db8::fe"


def test_hosts_without_ipv6_addresses_carry_pods_and_reach_services(made, one, two):
    for host in (one, two):
        assert start(host, [dual(1, None), dual(2, None)]) == (True, "ok")
    near, beside, far = (made(Namespace()) for _ in range(3))
    near_address = one.attach(near, version=6)
    for service, pod, host in (("fd00:43::1", beside, one), ("fd00:43::2", far, two)):
        redirect = f"-d {service} -j DNAT --to {host.attach(pod, version=6)}"
        one.sh(f"for hook in OUTPUT PREROUTING; do ip6tables -t nat -A $hook {redirect}; done")
        assert near.seen_by(pod, service) == near_address
        assert one.seen_by(pod, service) == "fd00:42:0:1::1"


def advertise_router(switch):
    with switch.call(socket.socket, socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as raw:
        raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        advertisement = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0)
        raw.sendto(advertisement, ("ff02::1", 0, 0, switch.call(socket.if_nametoindex, "lan")))


def test_a_host_keeps_hearing_its_router_and_no_container(switch, one):
    def has_learned():
        advertise_router(switch)
        return one.sh("ip -6 route show default")

    switch.sh("ip address add fe80::fe/64 dev lan nodad")
    one.sh("ip link add docker0 up type bridge")
    eventually(has_learned)
    one.configure(ipv6=RANGES)  # With no word from the API yet.
    assert one.sh(f"cd {LINKS}; cat all/forwarding docker0/accept_ra").split() == ["1", "1"]
    assert "proto ra" in one.sh("ip -6 route show default")
    one.sh("ip -6 route flush default")
    eventually(has_learned)


def test_a_single_stack_cluster_leaves_ipv6_alone(one):
    assert one.reconcile(NODES).ok
    assert one.sh(f"cd {LINKS}; cat all/forwarding eth0/accept_ra").split() == ["0", "1"]
    assert "fd00" not in one.state() + one.conflist.read_text()


@pytest.mark.parametrize(
    "iptables", ["nft", pytest.param("legacy", marks=pytest.mark.long)], indirect=True
)
def test_drift_is_repaired_and_clean_leaves_nothing(one, caplog):
    caplog.set_level(logging.INFO, "lbforge")
    one.sh("ip6tables -P FORWARD DROP")
    before = one.state()
    assert start(one).ok
    wanted = one.state()
    for damage in [
        "ip link set lbforge-vxlan down",
        "ip address del fd00:42:0:1::1/128 dev lbforge-vxlan",
        "ip route del fd00:43::/112",
        "ip route replace fd00:42:0:2::/64 via fe80::9 dev eth0",
        "ip neighbour del fe80::6c:a2a:200 dev lbforge-vxlan",
        "ip6tables -F; ip6tables -X; ip6tables -t nat -F",
        f"echo 0 > {LINKS}/all/forwarding",
        "echo 0 > /proc/sys/net/bridge/bridge-nf-call-ip6tables",
    ]:
        one.sh(damage)
        caplog.clear()
        assert one.reconcile(NODES) == (True, "ok"), damage
        assert caplog.messages, damage
        assert one.state() == wanted, damage
        caplog.clear()
        assert one.reconcile(NODES).ok
        assert not caplog.messages, damage
    assert one.agent("clean").wait(60) == 0
    assert one.state() == before


@pytest.mark.usefixtures("addressed")
def test_peers_that_leave_and_old_backends_leave_nothing_behind(one):
    assert start(one).ok
    tunnelled = one.state()
    assert one.reconcile([*NODES, dual(3)]).ok
    assert one.reconcile(NODES).ok
    assert one.state() == tunnelled

    health = start(one, [*NODES, dual(3, None), dual(4, "2001:db8:9::4")], backend="direct")
    assert "n3 (192.0.2.3): it has no IPv6 InternalIP" in health.text
    assert "n4 (2001:db8:9::4): it is not on this host's subnet" in health.text
    assert "fd00:42:0:2::/64 via 2001:db8::2 dev eth0" in one.state()
    assert "10.42.3.0/24 via 192.0.2.3 dev eth0" in one.state()
    assert start(one).ok
    assert one.state() == tunnelled


@pytest.mark.parametrize(
    ("fault", "nodes", "reason"),
    [
        ("ip link set eth0 mtu 1329", NODES, "MTU of 1280, but eth0 allows pods only 1279"),
        (f"echo 1 > {LINKS}/all/disable_ipv6", NODES, "IPv6 is disabled on this host"),
        ("", [node(1)], "Node n1 has no IPv6 podCIDR yet"),
        ("", [replace(dual(1), name="m", pod_cidr=node(7).pod_cidr), dual(1)], "that of m"),
    ],
)
def test_no_conflist_is_written_while_pods_would_not_work(one, fault, nodes, reason):
    one.sh(fault)
    health = start(one, nodes)
    assert not health.ok
    assert reason in health.text
    assert not one.conflist.exists()
