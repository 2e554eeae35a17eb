"""Changes of membership that are killed, taken back or follow a fault. Each ends as it began."""

import pytest

from tests.lab.harness import OLD, eventually, started_lab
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
from tests.lab.workloads import manifest

pytestmark = [pytest.mark.lab, pytest.mark.long]
THREE = dict.fromkeys(("cp1", "cp2", "cp3"), EVERYTHING)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    shape = ("--etcd=2", "--workers=0", f"--kubernetes-version={OLD}")
    with started_lab(tmp_path_factory.mktemp("faults"), *shape) as lab:
        list_nodes(lab, **THREE)
        lab.lbforge("up")
        lab.apply(manifest("v1", "Secret", "early", data={"word": "aHVzaA=="}))
        yield lab


@pytest.fixture
def lab(cluster):
    with cluster.config_restored(), writing(cluster):
        yield cluster
    assert_as_listed(cluster)
    assert cluster.get("secret", "early")["data"] == {"word": "aHVzaA=="}


def test_three_grow_to_five_and_shrink_again_though_killed(lab):
    list_nodes(lab, **THREE, etcd1=MEMBER, etcd2=MEMBER)
    lab.kill_at("etcd1: starting etcd", "up")
    assert etcd_members(lab, "cp1")["etcd1"]["isLearner"]
    lab.kill_at("etcd2: catching up", "up")
    lab.lbforge("up")
    assert_as_listed(lab)

    list_nodes(lab, **THREE)
    planned = lab.json("plan", "--check", status=4)["changes"]
    assert [c["action"] for c in planned] == ["remove-member"] * 2 + ["remove-host"] * 2
    lab.kill_at("etcd1: leaving etcd", "up", "--yes")
    lab.kill_at("etcd2: removing pods and data", "up", "--yes")
    lab.lbforge("up", "--yes")
    assert lab.sh("etcd1", REMAINS) == lab.sh("etcd2", REMAINS) == ""


def test_a_killed_join_is_undone_when_the_host_leaves_the_file(lab):
    list_nodes(lab, **THREE, etcd1=MEMBER)
    lab.kill_at("etcd1: starting etcd", "up")
    assert "etcd1" in etcd_members(lab, "cp1")
    list_nodes(lab, **THREE)
    lab.lbforge("up", "--yes")
    assert lab.sh("etcd1", REMAINS) == ""


def test_a_reinstalled_host_rejoins_as_a_new_member(lab):
    before = etcd_members(lab, "cp2")["cp1"]["ID"]
    lab.lab("wipe", "cp1")
    assert "--accept-host-key cp1" in lab.lbforge("up", status=3).stderr
    lab.lbforge("up", "--accept-host-key=cp1")
    assert etcd_members(lab, "cp2")["cp1"]["ID"] != before


def test_roles_go_and_come_back(lab):
    lab.kubectl("label", "node", "cp1", "theirs=kept")
    list_nodes(lab, cp1=WORKER, cp2=EVERYTHING, cp3=CONTROL)
    lab.lbforge("up", "--yes")
    assert_as_listed(lab)
    kept = {"kubelet", "kube-proxy", "lbforge-agent", "lbforge-containerd", "lbforge-haproxy"}
    assert set(lab.containers("cp1")) == kept
    assert set(lab.sh("cp1", "ls /etc/lbforge /var/lib/etcd | grep -v :").split()) == {
        *kept,
        "cluster-id",
    }
    nodes = lab.nodes()
    assert {key for key in nodes["cp1"]["metadata"]["labels"] if "node-r" in key} == {
        "node-role.kubernetes.io/worker"
    }
    assert nodes["cp1"]["metadata"]["labels"]["theirs"] == "kept"
    assert len(nodes["cp3"]["spec"]["taints"]) == 2

    list_nodes(lab, **THREE)
    lab.lbforge("up")


def test_a_host_that_was_removed_dead_takes_no_address_and_is_cleaned_on_its_return(lab):
    lab.lab("stop", "cp3")
    list_nodes(lab, cp1=EVERYTHING, cp2=EVERYTHING)
    lab.lbforge("up", "--yes")
    lab.lab("start", "cp3")
    eventually(lambda: "cp3" in lab.nodes())
    eventually(
        lambda: (
            lab.sh("cp3", "docker exec lbforge-keepalived cat /run/keepalived/state") == "BACKUP"
        )
    )
    assert "cp3 was removed while unreachable" in lab.lbforge("up", status=1).stderr
    booted = lab.sh("cp3", "docker inspect --format '{{.State.StartedAt}}' lbforge-keepalived")
    log = lab.sh("cp3", f"docker logs --since={booted} lbforge-keepalived 2>&1")
    assert ("Entering BACKUP" in log, "Entering MASTER" in log) == (True, False)
    lab.lbforge("up", "--yes")
    assert lab.sh("cp3", REMAINS) == ""

    list_nodes(lab, **THREE)
    lab.lbforge("up")
