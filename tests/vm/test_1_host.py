"""A worker with systemd, cgroup v2 and AppArmor, as users have them."""

import json

import pytest

from tests.lab.harness import eventually, is_ready
from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod, service

pytestmark = [pytest.mark.lab, pytest.mark.vm]

LIMITS = {"resources": {"limits": {"cpu": "500m", "memory": "64Mi"}}}


@pytest.fixture(scope="module")
def pods(lab):
    on_vm = pod(lab, "on-vm", SERVE_HOSTNAME, "w1", LIMITS)
    beside = pod(lab, "beside", SERVE_HOSTNAME, "cp1")
    with deployed(lab, on_vm, beside, service("on-vm"), service("beside")):
        yield


def inside(lab, name, script):
    return lab.kubectl("exec", name, "--", "sh", "-ec", script)


def traffic_crosses(lab):
    """Both ways, by a Service's name and by a pod's address."""
    for client, server in (("on-vm", "beside"), ("beside", "on-vm")):
        address = lab.get("pod", server)["status"].get("podIP")
        urls = f"http://{server}.default.svc.cluster.local http://{address}:8080"
        assert inside(lab, client, f"wget -T5 -qO- {urls}").split() == [server, server]
    return True


def test_the_node_is_ready_with_the_systemd_driver_on_cgroup_v2(lab):
    assert is_ready(lab.nodes()["w1"])
    assert lab.sh("w1", "stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    running = json.loads(lab.kubectl("get", "--raw=/api/v1/nodes/w1/proxy/configz"))
    assert running["kubeletconfig"]["cgroupDriver"] == "systemd"
    lab.assert_settled()


def test_a_pod_has_its_limits(lab, pods):
    seen = inside(lab, "on-vm", "cd /sys/fs/cgroup; cat cpu.max memory.max /proc/1/attr/current")
    assert seen.splitlines() == [
        "50000 100000",
        str(64 << 20),
        "cri-containerd.apparmor.d (enforce)",
    ]
    (container,) = lab.get("pod", "on-vm")["status"]["containerStatuses"]
    scope = f"cri-containerd-{container['containerID'].removeprefix('containerd://')}.scope"
    assert lab.sh("w1", f"systemctl show --value --property=MemoryMax {scope}") == str(64 << 20)


def test_pod_traffic_crosses_between_the_nodes(lab, pods):
    eventually(lambda: traffic_crosses(lab))


def test_a_pod_outlasts_a_reload_of_systemd_and_a_restart_of_its_runtime(lab, pods):
    server = lab.sh("w1", "pgrep -x httpd")
    lab.sh("w1", "systemctl daemon-reload; docker restart lbforge-containerd")
    assert eventually(lambda: inside(lab, "on-vm", "hostname")) == "on-vm"
    assert lab.sh("w1", "pgrep -x httpd") == server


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
