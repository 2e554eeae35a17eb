"""Who may send into the pod network."""

import socket

import pytest

from tests.lab.pod_network.hosts import NODES, node
from tests.lab.strangers import VRRP, mailbox, tunnel, unseats
from tests.unit.agent.namespaces import Namespace


@pytest.fixture(autouse=True)
def reconciled(one, two):
    assert one.reconcile().ok
    assert two.reconcile().ok


def send(sender, receiver, text, to="192.0.2.1"):
    sender.call(tunnel, to, "10.42.1.0/24", "10.42.2.9", receiver.getsockname()[1], text)


def test_the_tunnel_takes_packets_from_nodes_and_not_from_their_pods_or_others(
    made, switch, one, two
):
    near, far = made(Namespace()), made(Namespace())
    one.attach(near)
    two.attach(far)
    one.sh("ip address add 192.0.2.11/24 dev eth0")
    with one.call(mailbox) as receiver:
        for name, sender in (("stranger", switch), ("near", near), ("far", far)):
            for address in ("192.0.2.1", "192.0.2.11", "10.42.1.0"):
                send(sender, receiver, name, "192.0.2.1" if sender is switch else address)
        send(two, receiver, "node")
        assert receiver.recv(100) == b"node"

        assert one.reconcile([*NODES, node(3, "192.0.2.254")]).ok
        send(switch, receiver, "joined")
        assert receiver.recv(100) == b"joined"
        assert one.reconcile().ok
        send(switch, receiver, "left")
        send(two, receiver, "node")
        assert receiver.recv(100) == b"node"


def test_another_tunnel_on_the_same_port_is_left_alone(switch, one):
    one.sh("""
        ip link add theirs address 02:6c:0a:63:00:00 up type vxlan id 1 dstport 8472
        ip address add 10.99.0.0/16 dev theirs
    """)
    with one.call(mailbox) as receiver:
        port = receiver.getsockname()[1]
        switch.call(tunnel, "192.0.2.1", "10.99.0.0/16", "10.99.0.9", port, "theirs", vni=1)
        assert receiver.recv(100) == b"theirs"


def test_a_pods_adverts_do_not_pass_for_its_nodes(made, one, two):
    address = two.attach(pod := made(Namespace()))
    with one.call(socket.socket, socket.AF_INET, socket.SOCK_RAW, VRRP) as router:
        router.settimeout(10)
        pod.call(unseats, address, ["192.0.2.1"], 1, [], lambda: True, rounds=3)
        two.call(unseats, "192.0.2.2", ["192.0.2.1"], 2, [], lambda: True, rounds=1)
        assert router.recv(100)[21] == 2


@pytest.mark.parametrize(("backend", "first"), [("vxlan", b"port"), ("direct", b"pod")])
def test_only_direct_lets_a_stranger_route_to_pods_and_services(made, switch, one, backend, first):
    one.configure(backend=backend)
    assert one.reconcile().ok
    address = one.attach(pod := made(Namespace()))
    switch.sh("ip route add 10.42.0.0/15 via 192.0.2.1")
    one.sh(f"""
        iptables -t nat -A PREROUTING -d 10.43.0.9 -j DNAT --to {address}
        iptables -t nat -A PREROUTING -d 192.0.2.1 -j DNAT --to {address}
    """)
    with pod.call(mailbox) as receiver, switch.call(mailbox) as sender:
        for text, to in ((b"pod", address), (b"service", "10.43.0.9"), (b"port", "192.0.2.1")):
            sender.sendto(text, (to, receiver.getsockname()[1]))
        assert receiver.recv(100) == first
