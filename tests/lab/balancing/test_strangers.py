"""The same packets from the workstation, which is no node, and from a node."""

import pytest

from lbforge.balancer.layout import LAYOUT_NAME, decode_layout
from tests.lab.balancing.clients import address_of, balanced, holder, holders, within
from tests.lab.strangers import mailbox, tunnel, unseats
from tests.lab.workloads import deployed

API, SERVERS = "198.18.0.200", ("cp1", "cp2")


def assert_only_a_node_unseats(lab, node, address, hosts, router_id, listed):
    held_by = holder(lab, address, hosts)
    to = [lab.addresses[host] for host in hosts]
    advert = (to, router_id, listed, lambda: holders(lab, address, [held_by]))
    assert not within(lab, None, unseats, lab.info["workstation_address"], *advert)
    assert within(lab, node, unseats, lab.addresses[node], *advert, 200)
    holder(lab, address, hosts)


def test_adverts_for_the_apis_address(lab):
    router_id = int(lab.sh("cp1", "docker exec lbforge-keepalived printenv ROUTER_ID"))
    assert_only_a_node_unseats(lab, "w1", API, SERVERS, router_id, [API])


def test_adverts_for_a_services_address(lab):
    with deployed(lab, balanced("coveted")):
        address = address_of(lab, "coveted")
        layout = decode_layout(lab.get("configmap", LAYOUT_NAME, "--namespace=kube-system"))
        (group,) = (group for group in layout.groups if address in group.addresses)
        assert_only_a_node_unseats(lab, "cp1", address, group.nodes, group.router_id, [])


@pytest.mark.parametrize("target", ["cp1", "w1"])
def test_vxlan(lab, target):
    ranges = {name: node["spec"]["podCIDR"] for name, node in lab.nodes().items()}
    pod = ranges["w2"].replace(".0/24", ".9")
    with within(lab, target, mailbox) as receiver:
        packet = (lab.addresses[target], ranges[target], pod, receiver.getsockname()[1])
        within(lab, None, tunnel, *packet, "stranger")
        within(lab, "w2", tunnel, *packet, "node")
        assert receiver.recv(100) == b"node"
