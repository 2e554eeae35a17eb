"""A second cluster, in which the virtual machine has every role.

It is not upgraded or rebooted: emulated on two cores, an API server that starts beside its
waiting clients needs more than lbforge's 120 s.
"""

import json
import warnings

import pytest

from lbforge.lab.layout import WORKSTATION_ADDRESS
from tests.lab.harness import OLD, eventually, is_ready
from tests.lab.workloads import deployed, pod
from tests.vm.machine import MTU, assert_removed_without_trace, follow, print_logs, unusual_lab
from tests.vm.pods import LIMITS, assert_limited, inside, traffic_crosses

pytestmark = pytest.mark.vm

# The defaults expect an answer from the API in 5 s, which an emulated processor may not give.
PATIENT_ELECTION = {"leader-elect-lease-duration": "45s", "leader-elect-renew-deadline": "40s"}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with unusual_lab(tmp_path_factory.mktemp("vm-control-plane"), "cp1", OLD) as lab:
        with lab.edited() as cluster:
            cluster["nodes"][0]["role"].append("worker")
        lab.set("services.kube-controller.extra_args", PATIENT_ELECTION)
        lab.set("services.scheduler.extra_args", PATIENT_ELECTION)
        if follow(lab, "up") != 0:
            # The agents come close to that deadline too. `up` finishes what it began.
            warnings.warn("`lbforge up` needed a second run", stacklevel=1)
            assert follow(lab, "up") == 0, print_logs(lab)
        yield lab


class TestWhileItRuns:
    def test_the_node_is_ready_with_the_systemd_driver_on_cgroup_v2(self, lab):
        assert is_ready(lab.nodes()["cp1"])
        assert lab.sh("cp1", "cat /sys/devices/system/cpu/offline") == ""
        assert lab.sh("cp1", "stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
        running = json.loads(lab.kubectl("get", "--raw=/api/v1/nodes/cp1/proxy/configz"))
        assert running["kubeletconfig"]["cgroupDriver"] == "systemd"
        lab.assert_settled()

    def test_a_pod_has_its_limits(self, lab, pods):
        assert_limited(lab)

    def test_the_kernel_kills_what_outgrows_the_memory_limit(self, lab):
        # With the host's swap, the 100 MB would fit.
        greedy = pod(
            lab, "greedy", "exec dd if=/dev/zero of=/dev/null bs=100M count=1", "cp1", LIMITS
        )
        greedy["spec"]["restartPolicy"] = "Never"
        lab.apply(greedy)
        try:
            eventually(
                lambda: lab.get("pod", "greedy")["status"]["phase"] in ("Failed", "Succeeded")
            )
            (container,) = lab.get("pod", "greedy")["status"]["containerStatuses"]
            assert container["state"]["terminated"]["exitCode"] == 137
        finally:
            lab.kubectl("delete", "pod", "greedy", "--wait=false")

    def test_swap_stays_on_and_pods_get_none_of_it(self, lab, pods):
        assert lab.sh("cp1", "swapon --noheadings --show=NAME") == "/swap"
        assert inside(lab, "on-vm", "cat /sys/fs/cgroup/memory.swap.max") == "0"
        with lab.config_restored():
            lab.set("services.kubelet.fail_swap_on", True)
            assert "cp1: swap is on (/swap)" in lab.lbforge("up", status=3).stderr

    def test_pods_get_the_name_servers_behind_the_stub_of_systemd_resolved(self, lab):
        assert lab.sh("cp1", "grep ^nameserver /etc/resolv.conf") == "nameserver 127.0.0.53"
        # CoreDNS has this policy, and forwards to what it finds there.
        with deployed(lab, pod(lab, "resolver", node="cp1", dnsPolicy="Default")):
            seen = inside(lab, "resolver", "grep ^nameserver /etc/resolv.conf")
        assert seen == f"nameserver {WORKSTATION_ADDRESS}"

    def test_pods_get_the_hosts_mtu_less_the_tunnels_share(self, lab, pods):
        assert inside(lab, "on-vm", "cat /sys/class/net/eth0/mtu") == str(MTU - 50)
        inside(lab, "beside", "head -c 1000000 /dev/zero >/www/large")
        fetch = "wget -T20 -qO- http://beside/large | wc -c"
        eventually(lambda: inside(lab, "on-vm", fetch) == "1000000")
        with lab.config_restored():
            lab.set("network.mtu", MTU)
            assert f"cp1: network.mtu is {MTU}" in lab.lbforge("plan", status=3).stderr

    def test_pod_traffic_crosses_between_the_nodes(self, lab, pods):
        eventually(lambda: traffic_crosses(lab))

    def test_a_pod_outlasts_a_reload_of_systemd_and_a_restart_of_its_runtime(self, lab, pods):
        server = lab.sh("cp1", "pgrep -x httpd")
        lab.sh("cp1", "systemctl daemon-reload; docker restart lbforge-containerd")
        assert eventually(lambda: inside(lab, "on-vm", "hostname")) == "on-vm"
        assert lab.sh("cp1", "pgrep -x httpd") == server


@pytest.mark.spends_lab
def test_remove_leaves_the_machine_clean(lab):
    assert_removed_without_trace(lab)
