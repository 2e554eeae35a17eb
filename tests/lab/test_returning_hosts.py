"""Hosts that come back with another address, or with certificates that no longer count."""

import pytest

from tests.lab.etcd_faults import assert_followed, renumber
from tests.lab.harness import eventually, started_lab
from tests.lab.keys import reads_back, write_secret
from tests.lab.membership import EVERYTHING, WORKER, etcd_members, list_nodes
from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=1", "--workers=2")
    with started_lab(tmp_path_factory.mktemp("returning"), *shape) as lab:
        list_nodes(lab, cp1=EVERYTHING, w1=WORKER, w2=["controlplane", "worker"])
        lab.lbforge("up")
        yield lab


def assert_pods_reach_each_other(lab):
    with deployed(lab, pod(lab, "web", SERVE_HOSTNAME, "cp1"), pod(lab, "client", node="w1")):
        url = f"http://{lab.get('pod/web')['status']['podIP']}:8080"
        fetch = ("exec", "client", "--", "wget", "-T3", "-qO-", url)
        assert eventually(lambda: lab.kubectl(*fetch)) == "web"


def test_one_up_takes_back_a_worker_and_a_server_that_missed_a_new_authority(lab):
    with lab.config_restored():
        for host in ("w1", "w2"):
            lab.lab("stop", host)
        list_nodes(lab, cp1=EVERYTHING)
        lab.lbforge("up", "--yes")
        pods = lab.get("pods", "--all-namespaces")["items"]
        assert {each["spec"].get("nodeName") for each in pods} == {"cp1"}
        lab.lbforge("cert", "rotate", "--rotate-ca", "--yes")
    for host in ("w1", "w2"):
        lab.lab("start", host)
    lab.lbforge("up")
    lab.assert_settled()
    assert_pods_reach_each_other(lab)


@pytest.mark.spends_lab
def test_the_only_etcd_host_and_a_worker_are_followed_to_new_addresses(lab):
    write_secret(lab, "before")
    member = etcd_members(lab, "cp1")["cp1"]["ID"]
    for host, address in (("cp1", "198.18.0.51"), ("w1", "198.18.0.151")):
        renumber(lab, host, address)
        lab.lbforge("up")
        assert_followed(lab, host)
    assert etcd_members(lab, "cp1")["cp1"]["ID"] == member
    assert reads_back(lab, "before")
    assert_pods_reach_each_other(lab)
