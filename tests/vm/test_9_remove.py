"""Taking the cluster off the virtual machine, and then the machine itself."""

import pytest

from lbforge.lab.layout import ENDPOINT_ADDRESS
from lbforge.lab.process import Process
from tests.lab.harness import eventually, is_ready
from tests.lab.workloads import pod

pytestmark = [pytest.mark.lab, pytest.mark.vm]

FOOTPRINT = """
    systemctl daemon-reload
    systemctl list-units --all --no-legend --plain --type=slice,scope,mount | cut -d' ' -f1
    docker ps --all --format '{{.Names}}'
    ps -eo args
    ip -brief address; ip route; iptables-save; ip6tables-save; ipvsadm --save --numeric
    cut -d' ' -f5 /proc/self/mountinfo
    find /opt /etc /run /var/lib /var/log /sys/fs/cgroup -maxdepth 1 ! -path /etc/cni
    find /etc/cni/net.d -mindepth 1  # The host's own containerd watches the directory.
    find /run/systemd/transient /run/systemd/system.control 2>/dev/null || :"""
TRACES = (
    "kube",
    "etcd",
    "lbforge",
    "cni",
    "cri-containerd",
    "10.42.",
    "pods",
    "/pause",
    "-a -t",
    "-a -u",
    ".0.24",
    ENDPOINT_ADDRESS,
)


def traces(lab):
    lines = lab.sh("cp1", "sh -e", input=FOOTPRINT).lower().splitlines()
    return [line for line in lines if any(word in line for word in TRACES)]


def test_remove_leaves_the_machine_clean(lab):
    lab.apply(pod(lab, "last", node="cp1"))
    eventually(lambda: is_ready(lab.get("pod", "last")))
    assert "kubepods.slice" in traces(lab)
    lab.lbforge("remove", "--force")
    assert traces(lab) == []
    assert lab.sh("cp1", "systemctl is-system-running") == "running"


def test_wipe_gives_an_empty_disk_and_new_host_keys(lab):
    key = "cat /etc/ssh/ssh_host_ed25519_key.pub"
    before = lab.sh("cp1", f"touch /srv/file; sync; {key}")
    lab.lab("wipe", "cp1")
    assert lab.sh("cp1", key) != before
    assert lab.sh("cp1", "ls /srv; docker images --quiet") == ""


def test_down_ends_qemu_even_without_its_record(lab):
    qemu = Process.of(lab.pid("cp1"))
    assert qemu
    (lab.directory / ".lbforge-lab/cp1/init.pid").unlink()
    lab.lab("down")
    assert Process.of(qemu.pid) != qemu
