"""One control-plane host grows to three; then the first dies, and it and the worker are removed."""

import pytest

from lbforge.agent_api.denial import REMOVED
from tests.lab.harness import OLD, eventually, replaced, started_lab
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
from tests.lab.workloads import deployed, manifest, pod, web_deployment


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--workers=1", f"--kubernetes-version={OLD}")
    with started_lab(tmp_path_factory.mktemp("members"), *shape) as lab:
        list_nodes(lab, cp1=CONTROL, w1=WORKER)
        lab.set("dns.provider", "none")
        lab.lbforge("up")
        secret = manifest("v1", "Secret", "early", data={"word": "aHVzaA=="})
        lab.apply(secret, web_deployment(lab, "web", 1))
        yield lab


def serving_nodes(lab):
    pods = lab.get("pods", "--selector=app=web")["items"]
    return {pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"}


@pytest.fixture(scope="module")
def growth(lab):
    before = lab.all_containers()
    list_nodes(lab, cp1=CONTROL, cp2=EVERYTHING, cp3=EVERYTHING, w1=WORKER)
    with writing(lab):
        changes = lab.json("up")["changes"]
    return before, changes


def test_one_member_grows_to_three_and_nothing_restarts(lab, growth):
    before, changes = growth
    assert [c["host"] for c in changes if c["action"] == "add-member"] == ["cp2", "cp3"]
    assert {host for host, _ in replaced(before, lab.all_containers())} == {"cp2", "cp3"}
    assert [m.get("isLearner") for m in etcd_members(lab, "cp3").values()] == [None] * 3


@pytest.fixture(scope="module")
def removal(lab, growth):
    assert serving_nodes(lab) == {"w1"}
    list_nodes(lab, cp2=EVERYTHING, cp3=EVERYTHING)
    refusal = lab.lbforge("up", status=3).stderr
    with writing(lab):
        lab.lab("stop", "cp1")
        return refusal, lab.lbforge("up", "--yes").stderr


def test_the_dead_first_host_and_a_live_worker_are_removed(lab, removal):
    refusal, said = removal
    assert "--yes" in refusal
    assert "cp1 leaves without being cleaned" in said
    assert "cp1 still has keys" in said
    assert_as_listed(lab)
    assert lab.sh("w1", REMAINS) == ""
    assert lab.sh("cp2", "ls /var/backups/lbforge")
    assert lab.addresses["cp1"] not in lab.sh("cp2", "cat /etc/lbforge/*haproxy/live/backends.cfg")
    assert eventually(lambda: serving_nodes(lab)) <= {"cp2", "cp3"}
    assert lab.get("secret", "early")["data"] == {"word": "aHVzaA=="}


@pytest.mark.long
def test_a_removed_control_plane_host_that_comes_back_stays_out(lab, removal):
    with writing(lab):
        lab.lab("start", "cp1")
        eventually(lambda: REMOVED in lab.sh("cp1", "docker logs kubelet 2>&1"))
        lab.lbforge("up")
    assert_as_listed(lab)
    lab.lab("stop", "cp1")


@pytest.mark.long
def test_a_worker_that_runs_pods_gains_etcd(lab, removal):
    list_nodes(lab, cp2=EVERYTHING, cp3=EVERYTHING, w1=WORKER)
    lab.lbforge("up")
    with deployed(lab, pod(lab, "steady", node="w1")), writing(lab):
        process = lab.sh("w1", "pgrep -f '[s]leep 1d'")
        list_nodes(lab, cp2=EVERYTHING, cp3=EVERYTHING, w1=WORKER + MEMBER)
        lab.lbforge("up")
        assert lab.sh("w1", "pgrep -f '[s]leep 1d'") == process
    assert_as_listed(lab)
