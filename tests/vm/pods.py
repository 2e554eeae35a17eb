"""A pod with limits on the virtual machine, and one on the host beside it."""

from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod, service

LIMITS = {"resources": {"limits": {"cpu": "500m", "memory": "64Mi"}}}


def deployed_pair(lab):
    on_vm = pod(lab, "on-vm", SERVE_HOSTNAME, lab.vm, LIMITS)
    beside = pod(lab, "beside", SERVE_HOSTNAME, lab.beside)
    return deployed(lab, on_vm, beside, service("on-vm"), service("beside"))


def inside(lab, name, script):
    return lab.kubectl("exec", name, "--", "sh", "-ec", script)


def traffic_crosses(lab):
    """Both ways, by a Service's name and by a pod's address."""
    for client, server in (("on-vm", "beside"), ("beside", "on-vm")):
        address = lab.get("pod", server)["status"].get("podIP")
        urls = f"http://{server}.default.svc.cluster.local http://{address}:8080"
        assert inside(lab, client, f"wget -T5 -qO- {urls}").split() == [server, server]
    return True


def assert_limited(lab):
    seen = inside(lab, "on-vm", "cd /sys/fs/cgroup; cat cpu.max memory.max /proc/1/attr/current")
    assert seen.splitlines() == [
        "50000 100000",
        str(64 << 20),
        "cri-containerd.apparmor.d (enforce)",
    ]
    (container,) = lab.get("pod", "on-vm")["status"]["containerStatuses"]
    scope = f"cri-containerd-{container['containerID'].removeprefix('containerd://')}.scope"
    assert lab.sh(lab.vm, f"systemctl show --value --property=MemoryMax {scope}") == str(64 << 20)
