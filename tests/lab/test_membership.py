"""One control-plane host grows to three; then the first dies, and it and the worker are removed."""

import pytest

from lbforge.agent_api.denial import REMOVED
from tests.lab.checks import dropping
from tests.lab.findings import finding
from tests.lab.harness import OLD, eventually, replaced
from tests.lab.membership import (
    CONTROL,
    EVERYTHING,
    REMAINS,
    WORKER,
    assert_as_listed,
    etcd_members,
    list_nodes,
    writing,
)
from tests.lab.stock import stocked_lab
from tests.lab.workloads import manifest, web_deployment


@pytest.fixture
def lab(tmp_path):
    shape = ("--workers=1", f"--kubernetes-version={OLD}")
    with stocked_lab(tmp_path, *shape) as lab:
        list_nodes(lab, cp1=CONTROL, w1=WORKER)
        lab.set("dns.provider", "none")
        lab.lbforge("up")
        secret = manifest("v1", "Secret", "early", data={"word": "aHVzaA=="})
        lab.apply(secret, web_deployment(lab, "web", 1))
        yield lab


def serving_nodes(lab):
    pods = lab.get("pods", "--selector=app=web")["items"]
    return {pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"}


def status_finds_a_blocked_tunnel_with_no_dns_to_ask(lab):
    assert lab.healthy()
    with dropping(lab, "w1", "--protocol udp --dport 8472"):
        assert finding(lab, "network", "does not lead to w1")["host"] == "cp1"


def one_member_grows_to_three_and_nothing_restarts(lab):
    before = lab.all_containers()
    list_nodes(lab, cp1=CONTROL, cp2=EVERYTHING, cp3=EVERYTHING, w1=WORKER)
    with writing(lab):
        changes = lab.json("up")["changes"]
    assert [c["host"] for c in changes if c["action"] == "add-member"] == ["cp2", "cp3"]
    assert {host for host, _ in replaced(before, lab.all_containers())} == {"cp2", "cp3"}
    assert [m.get("isLearner") for m in etcd_members(lab, "cp3").values()] == [None] * 3


def the_dead_first_host_and_a_live_worker_are_removed(lab):
    assert serving_nodes(lab) == {"w1"}
    list_nodes(lab, cp2=EVERYTHING, cp3=EVERYTHING)
    assert "--yes" in lab.lbforge("up", status=3).stderr
    with writing(lab):
        lab.lab("stop", "cp1")
        said = lab.lbforge("up", "--yes").stderr
    assert "cp1 leaves without being cleaned" in said
    assert "cp1 still has keys" in said
    assert_as_listed(lab)
    assert lab.sh("w1", REMAINS) == ""
    assert lab.sh("cp2", "ls /var/backups/lbforge")
    assert lab.addresses["cp1"] not in lab.sh("cp2", "cat /etc/lbforge/*haproxy/live/backends.cfg")
    assert eventually(lambda: serving_nodes(lab)) <= {"cp2", "cp3"}
    assert lab.get("secret", "early")["data"] == {"word": "aHVzaA=="}


def the_removed_control_plane_host_comes_back_and_stays_out(lab):
    with writing(lab):
        lab.lab("start", "cp1")
        eventually(lambda: REMOVED in lab.sh("cp1", "docker logs kubelet 2>&1"))
        lab.lbforge("up")
    assert_as_listed(lab)


@pytest.mark.spends_lab
def test_a_cluster_outgrows_and_outlives_its_first_host(lab):
    status_finds_a_blocked_tunnel_with_no_dns_to_ask(lab)
    one_member_grows_to_three_and_nothing_restarts(lab)
    the_dead_first_host_and_a_live_worker_are_removed(lab)
    the_removed_control_plane_host_comes_back_and_stays_out(lab)
