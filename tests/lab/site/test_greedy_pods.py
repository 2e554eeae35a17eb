"""Pods that take all they can get, on the control-plane host.

The host runs under caps of the test's own, which stand for the end of its memory and its PIDs.
"""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from lbforge.lab import cgroups
from lbforge.services.kubelet import POD_PIDS, RESERVED_PIDS
from tests.lab.harness import eventually
from tests.lab.workloads import deployed, pod

HOST = "cp1"
# A shell ends when it cannot fork, so another starts it again.
FORK = "while :; do (while :; do sleep 1d & done) 2>/dev/null || usleep 200000; done"
# The limit on its address space is a second line of defence, and far beyond the cap.
EAT = "ulimit -v 4000000; exec tail /dev/zero"


def cgroup(lab, controller):
    """The host's, which holds its pods too."""
    own = cgroups.Cgroup.find(cgroups.name_for(lab.directory)).child(HOST).directories
    marker = "cgroup.controllers" if cgroups.is_v2() else f"{controller}.*"
    (found,) = (path for path in own if any(path.glob(marker)))
    assert (found / "kubepods").is_dir()
    return found


@contextmanager
def capped(limit: Path, value: int):
    before = limit.read_text()
    limit.write_text(str(value))
    try:
        yield
    finally:
        limit.write_text(before)


@pytest.fixture
def survivors(lab):
    """None of lbforge's processes is started anew, and all are well afterwards."""
    script = "docker inspect --format '{{.Name}} {{.State.StartedAt}}' $(docker ps --quiet) | sort"
    before = lab.sh(HOST, script)
    yield
    assert lab.sh(HOST, script) == before
    eventually(lab.healthy)


def test_a_pod_that_forks_without_end_is_held_at_its_own_limit(lab, survivors):
    host = cgroup(lab, "pids")
    cap = int((host / "pids.current").read_text()) + POD_PIDS + 1000
    with capped(host / "pids.max", cap), deployed(lab, pod(lab, "forker", FORK, HOST)):
        uid = lab.get("pod", "forker")["metadata"]["uid"]
        own = host / "kubepods" / "besteffort" / f"pod{uid}"
        assert int((own / "pids.max").read_text()) == POD_PIDS
        eventually(lambda: int((own / "pids.current").read_text()) >= POD_PIDS - 2)
        lab.sh(HOST, "docker exec etcd etcdctl endpoint health")
        eventually(lab.healthy)
    summary = json.loads(lab.kubectl("get", f"--raw=/api/v1/nodes/{HOST}/proxy/stats/summary"))
    all_pods = int((host / "kubepods" / "pids.max").read_text())
    assert all_pods == summary["node"]["rlimit"]["maxpid"] - 2 * RESERVED_PIDS


def test_a_pod_that_takes_all_memory_is_the_one_that_dies(lab, survivors):
    host = cgroup(lab, "memory")
    limit, used = ("max", "current") if cgroups.is_v2() else ("limit_in_bytes", "usage_in_bytes")
    cap = int((host / f"memory.{used}").read_text()) + (300 << 20)
    eventually(lambda: lab.get("serviceaccount", "default"))
    with capped(host / f"memory.{limit}", cap):
        try:
            lab.apply(pod(lab, "eater", EAT, HOST, restartPolicy="Never"))
            eventually(lambda: lab.get("pod", "eater")["status"]["phase"] == "Failed")
            (status,) = lab.get("pod", "eater")["status"]["containerStatuses"]
        finally:
            lab.kubectl("delete", "pod", "eater")
    assert status["state"]["terminated"]["exitCode"] == 137, status


def test_lbforges_own_pods_run_under_seccomp(lab):
    script = "for pid in $(pgrep -x coredns); do grep ^Seccomp: /proc/$pid/status; done"
    modes = " ".join(lab.sh(host, script) for host in lab.nodes()).split()[1::2]
    assert set(modes) == {"2"}
