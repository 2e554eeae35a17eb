"""Setting the virtual machine up, and seeing what it does."""

import subprocess
from contextlib import contextmanager

from lbforge.lab.layout import ENDPOINT_ADDRESS, WORKSTATION_ADDRESS
from tests.lab.harness import LBFORGE, eventually, is_ready, started_lab
from tests.lab.workloads import pod

MTU = 1400
# All of it outlasts a reboot.
UNUSUAL = f"""
    fallocate --length 256M /swap
    chmod 600 /swap
    mkswap --quiet /swap
    echo '/swap none swap sw 0 0' >>/etc/fstab
    swapon --all

    echo DNS={WORKSTATION_ADDRESS} >>/etc/systemd/resolved.conf
    ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
    systemctl restart systemd-resolved

    printf '%s\\n' '[Match]' OriginalName=eth0 '[Link]' MTUBytes={MTU} \\
        >/etc/systemd/network/10-mtu.link
    ip link set eth0 mtu {MTU}"""
LOGS = """
    uptime; free -m; docker ps --all
    for name in $(docker ps --all --format '{{.Names}}'); do
        echo "== $name"; docker logs --tail=15 "$name" 2>&1 | cut -c-300
    done
    journalctl --boot --priority=warning --lines=20"""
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


@contextmanager
def unusual_lab(directory, vm, *versions):
    """Of cp1 and w1, `lab.vm` is a virtual machine with swap and systemd-resolved's stub."""
    shape = ("--control-planes=1", "--workers=1", f"--vm-host={vm}")
    with started_lab(directory, *shape, *(f"--kubernetes-version={v}" for v in versions)) as lab:
        lab.vm, (lab.beside,) = vm, {"cp1", "w1"} - {vm}
        lab.sh(lab.vm, UNUSUAL)
        lab.sh(lab.beside, f"ip link set eth0 mtu {MTU}")
        # As on real hosts, kube-proxy is to size the conntrack table where it can.
        lab.set("services.kubeproxy", {})
        yield lab


def follow(lab, *arguments):
    """The exit code of a long command, whose progress `pytest -s` shows as it comes."""
    command = [*LBFORGE, *arguments, f"--config={lab.config}"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, timeout=1500).returncode


def print_logs(lab):
    print(lab.sh(lab.vm, LOGS, status=None))


def traces(lab):
    lines = lab.sh(lab.vm, "sh -e", input=FOOTPRINT).lower().splitlines()
    return [line for line in lines if any(word in line for word in TRACES)]


def assert_removed_without_trace(lab):
    lab.apply(pod(lab, "last", node=lab.vm))
    eventually(lambda: is_ready(lab.get("pod", "last")))
    assert "kubepods.slice" in traces(lab)
    lab.lbforge("remove", "--force")
    assert traces(lab) == []
    assert lab.sh(lab.vm, "systemctl is-system-running") == "running"
