"""Members join, leave and change roles, through kills. Each test has a cluster of its own."""

from contextlib import contextmanager

import pytest

from tests.lab.harness import OLD, started_lab
from tests.lab.membership import (
    CONTROL,
    EVERYTHING,
    MEMBER,
    REMAINS,
    WORKER,
    assert_as_listed,
    etcd_members,
    list_nodes,
    writing,
)
from tests.lab.workloads import deployed, manifest, pod

pytestmark = pytest.mark.long
THREE = dict.fromkeys(("cp1", "cp2", "cp3"), EVERYTHING)
RECAST = {"cp1": EVERYTHING, "cp2": CONTROL, "cp3": WORKER, "etcd1": CONTROL}


@contextmanager
def cluster_of(directory, **roles):
    """No write is lost inside the block, and after it the cluster is as the file lists it."""
    with started_lab(directory, "--etcd=2", "--workers=0", f"--kubernetes-version={OLD}") as lab:
        list_nodes(lab, **roles)
        lab.set("dns.provider", "none")
        lab.lbforge("up")
        lab.apply(manifest("v1", "Secret", "early", data={"word": "aHVzaA=="}))
        with writing(lab):
            yield lab
        assert_as_listed(lab)
        assert lab.get("secret", "early")["data"] == {"word": "aHVzaA=="}


def test_a_join_that_is_killed_twice_is_finished(tmp_path):
    with cluster_of(tmp_path, **THREE) as lab:
        list_nodes(lab, **THREE, etcd1=MEMBER, etcd2=MEMBER)
        lab.kill_at("etcd1: starting etcd", "up")
        assert etcd_members(lab, "cp1")["etcd1"]["isLearner"]
        lab.kill_at("etcd2: catching up", "up")
        lab.lbforge("up")


def test_hosts_lose_and_gain_roles(tmp_path):
    with cluster_of(tmp_path, **THREE, etcd1=MEMBER, etcd2=MEMBER) as lab:
        lab.kubectl("label", "node", "cp3", "theirs=kept")
        list_nodes(lab, **RECAST, etcd2=MEMBER)
        lab.lbforge("up", "--yes")
        kept = {"kubelet", "kube-proxy", "lbforge-agent", "lbforge-containerd", "lbforge-haproxy"}
        assert set(lab.containers("cp3")) == kept
        files = lab.sh("cp3", "ls /etc/lbforge; ls /var/lib/etcd")
        assert set(files.split()) == {*kept, "cluster-id", "state.json.gz"}
        assert lab.sh("cp3", "wc -c </etc/lbforge/state.json.gz") == "0"
        nodes = lab.nodes()
        labels = nodes["cp3"]["metadata"]["labels"]
        assert {key for key in labels if key.startswith("node-r")} == {
            "node-role.kubernetes.io/worker"
        }
        assert labels["theirs"] == "kept"
        assert len(nodes["cp2"]["spec"]["taints"]) == 2
        assert "kube-apiserver" in lab.containers("etcd1")


def test_a_removal_that_is_killed_twice_is_finished(tmp_path):
    with cluster_of(tmp_path, **RECAST, etcd2=MEMBER) as lab:
        list_nodes(lab, **RECAST)
        planned = lab.json("plan", "--check", status=4)["changes"]
        assert [change["action"] for change in planned] == ["remove-member", "remove-host"]
        lab.lbforge("etcd", "snapshot-save")
        lab.sh("etcd2", "cd /var/backups/lbforge; cp $(ls | head -n 1) rare.zip")
        lab.kill_at("etcd2: leaving etcd", "up", "--yes")
        lab.kill_at("etcd2: moving", "up", "--yes")
        lab.kill_at("etcd2: removing pods and data", "up", "--yes")
        lab.lbforge("up", "--yes")
        assert lab.sh("etcd2", REMAINS) == ""
        assert lab.sh("etcd2", "find /var/backups -path '*lbforge*'") == ""
        assert "rare" in [each["name"] for each in lab.json("etcd", "snapshot-list")["snapshots"]]


def test_a_reinstalled_host_rejoins_as_a_new_member(tmp_path):
    with cluster_of(tmp_path, **RECAST) as lab:
        before = etcd_members(lab, "cp2")["cp1"]["ID"]
        lab.lab("wipe", "cp1")
        assert "--accept-host-key cp1" in lab.lbforge("up", status=3).stderr
        lab.lbforge("up", "--accept-host-key=cp1")
        assert etcd_members(lab, "cp2")["cp1"]["ID"] != before


def test_a_worker_that_runs_pods_gains_etcd(tmp_path):
    with (
        cluster_of(tmp_path, cp1=EVERYTHING, cp2=EVERYTHING, cp3=WORKER) as lab,
        deployed(lab, pod(lab, "steady", node="cp3")),
    ):
        process = lab.sh("cp3", "pgrep -f '[s]leep 1d'")
        list_nodes(lab, cp1=EVERYTHING, cp2=EVERYTHING, cp3=WORKER + MEMBER)
        lab.lbforge("up")
        assert lab.sh("cp3", "pgrep -f '[s]leep 1d'") == process
