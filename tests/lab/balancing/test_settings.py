"""Changing the block on a live cluster."""

import pytest

from tests.lab.balancing.clients import address_of, balanced, holder, holders, shown
from tests.lab.harness import eventually, replaced
from tests.lab.workloads import deployed

HOSTS = ("cp1", "cp2", "w1", "w2")


@pytest.mark.long
def test_a_selector_and_a_label_choose_the_nodes(lab):
    with lab.reverted(), deployed(lab, balanced("edge")):
        address = address_of(lab, "edge")
        holder(lab, address)
        lab.kubectl("label", "node", "cp2", "edge=yes")
        before = lab.all_containers()
        lab.set("load_balancer.node_selector", {"edge": "yes"})
        lab.lbforge("up")
        assert replaced(before, lab.all_containers()) == {(h, "lbforge-agent") for h in HOSTS[:2]}
        eventually(lambda: holders(lab, address, HOSTS) == ["cp2"], 60)
        lab.kubectl("label", "node", "w2", "edge=yes")
        lab.kubectl("label", "node", "cp2", "edge-")
        eventually(lambda: holders(lab, address, HOSTS) == ["w2"], 60)
    lab.kubectl("label", "node", "w2", "edge-")


def test_dropping_the_block_leaves_nothing(lab):
    with lab.reverted():
        with deployed(lab, balanced("last")):
            address = address_of(lab, "last")
            holder(lab, address)
            with lab.edited() as document:
                del document["load_balancer"]
            lab.lbforge("up")
            assert holders(lab, address, HOSTS) == []
            assert shown(lab, "last") == []
        assert "lbforge-vips" not in lab.containers("w1")
        assert "lbforge-addresses" not in lab.kubectl(
            "get", "configmaps", "--namespace=kube-system"
        )
        lab.assert_settled()
