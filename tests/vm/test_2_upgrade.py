"""A minor upgrade of the virtual machine's control plane and node, and then a reboot."""

import json

import pytest

from tests.lab.harness import NEW, OLD, eventually, replaced
from tests.vm.machine import MTU, follow
from tests.vm.pods import assert_limited, inside, traffic_crosses

pytestmark = [pytest.mark.lab, pytest.mark.vm]


def kubelet_versions(lab):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in lab.nodes().values()}


@pytest.mark.timeout(1500)
def test_a_minor_upgrade_replaces_kubernetes_and_nothing_else(lab):
    assert kubelet_versions(lab) == {OLD}
    before = lab.containers("cp1")
    lab.set("kubernetes_version", NEW)
    follow(lab, "upgrade")
    assert kubelet_versions(lab) == {NEW}
    assert json.loads(lab.kubectl("get", "--raw=/version"))["gitVersion"] == NEW
    assert replaced(before, lab.containers("cp1")) == {n for n in before if n.startswith("kube")}
    lab.assert_settled()


def test_a_power_cycle_brings_all_back(lab, pods):
    before = lab.containers("cp1")
    # The cut loses what the kernel has not written yet, which would depend on the tests' pace.
    boot = lab.sh("cp1", "sync; cat /proc/sys/kernel/random/boot_id")
    lab.lab("stop", "cp1")
    assert "cp1 is powered off" in lab.lab("exec", "--host=cp1", "--", "true", status=2).stderr
    lab.lab("start", "cp1")
    eventually(lambda: lab.nodes()["cp1"]["status"]["nodeInfo"]["bootID"] != boot, 300, 2)
    eventually(lambda: traffic_crosses(lab), 300, 2)
    eventually(lab.healthy, 300, 2)
    assert lab.containers("cp1") == before
    assert_limited(lab)
    assert inside(lab, "on-vm", "cat /sys/class/net/eth0/mtu") == str(MTU - 50)
    assert lab.json("plan", "--check")["changes"] == []
