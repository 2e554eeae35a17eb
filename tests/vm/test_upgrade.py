"""A minor upgrade of the virtual machine, and a reboot."""

import json

import pytest

from tests.lab.harness import NEW, OLD, eventually, replaced
from tests.vm.machine import MTU, follow
from tests.vm.pods import assert_limited, inside, traffic_crosses

pytestmark = pytest.mark.vm


def kubelet_versions(lab):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in lab.nodes().values()}


@pytest.mark.spends_lab
@pytest.mark.timeout(1500)
def test_a_minor_upgrade_replaces_kubernetes_and_nothing_else(lab):
    assert kubelet_versions(lab) == {OLD}
    before = lab.containers("w1")
    lab.set("kubernetes_version", NEW)
    assert follow(lab, "upgrade") == 0
    assert kubelet_versions(lab) == {NEW}
    assert json.loads(lab.kubectl("get", "--raw=/version"))["gitVersion"] == NEW
    assert replaced(before, lab.containers("w1")) == {"kubelet", "kube-proxy"}
    lab.assert_settled()


def test_a_power_cycle_brings_all_back(lab, pods):
    before = lab.containers("w1")
    # The cut loses what the kernel has not written yet, which would depend on the tests' pace.
    boot = lab.sh("w1", "sync; cat /proc/sys/kernel/random/boot_id")
    lab.lab("stop", "w1")
    assert "w1 is powered off" in lab.lab("exec", "--host=w1", "--", "true", status=2).stderr
    lab.lab("start", "w1")
    eventually(lambda: lab.nodes()["w1"]["status"]["nodeInfo"]["bootID"] != boot, 300, 2)
    eventually(lambda: traffic_crosses(lab), 300, 2)
    eventually(lab.healthy, 300, 2)
    assert lab.containers("w1") == before
    assert_limited(lab)
    assert inside(lab, "on-vm", "cat /sys/class/net/eth0/mtu") == str(MTU - 50)
    assert lab.json("plan", "--check")["changes"] == []
