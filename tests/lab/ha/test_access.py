"""Access that can be ended, and a host that stays out."""

import time

import pytest

from lbforge.agent_api.denial import REMOVED
from tests.lab.access import answer, granted, kept, kubeconfig_of, objects_with_keys
from tests.lab.harness import eventually, is_ready, replaced

SERVERS = ("cp1", "cp2", "cp3")
PODS, SECRETS = "/api/v1/namespaces/kube-system/pods", "/api/v1/namespaces/kube-system/secrets"


def test_no_object_holds_a_key_of_the_cluster(lab):
    assert objects_with_keys(lab) == []


def test_a_viewer_reads_no_secret_and_once_revoked_nothing(lab):
    before = lab.all_containers()
    assert "no ClusterRole" in lab.lbforge("access", "grant", "x", "--role=veiw", status=2).stderr
    first = granted(lab, "alice@example.com", "--role=view", "--ttl=2h")
    eventually(lambda: answer(lab, first, PODS) == "ok", 15)
    assert "Forbidden" in answer(lab, first, SECRETS)

    lab.lbforge("access", "revoke", "alice@example.com")
    for host in SERVERS:
        assert "was revoked" in answer(lab, first, "/api", host)
    assert [each["name"] for each in lab.json("access", "list")["access"]] == ["admin"]

    second = granted(lab, "alice@example.com", "--role=edit", "--namespace=kube-system")
    eventually(lambda: answer(lab, second, SECRETS) == "ok", 15)
    assert "Forbidden" in answer(lab, second, "/api/v1/namespaces/default/pods")
    assert "was revoked" in answer(lab, first, PODS)
    assert replaced(before, lab.all_containers()) == set()
    lab.lbforge("access", "revoke", "alice@example.com")


def test_a_revoked_administrator_is_out_even_with_a_binding_of_its_own(lab):
    old = kept(lab, lab.kubeconfig.read_text())
    user = lab.json("access", "list")["access"][0]["user"]
    lab.kubectl("create", "clusterrolebinding", "own", "--clusterrole=admin", f"--user={user}")
    lab.lbforge("access", "revoke", "admin")
    for host in SERVERS:
        assert "was revoked" in answer(lab, old, SECRETS, host)
    eventually(lambda: lab.kubectl("delete", "clusterrolebinding", "own"), 15)
    assert lab.json("plan", "--check")["changes"] == []


def test_a_worker_that_was_removed_while_off_stays_out_until_it_is_listed_again(lab):
    held = [kubeconfig_of(lab, "w2", process) for process in ("kubelet", "kube-proxy")]
    assert [answer(lab, each, "/api/v1/services") for each in held] == ["ok", "ok"]
    lab.lab("stop", "w2")
    with lab.config_restored():
        with lab.edited() as document:
            document["nodes"] = [n for n in document["nodes"] if n["hostname_override"] != "w2"]
        lab.lbforge("up", "--yes")
        lab.lab("start", "w2")
        minute = time.monotonic() + 60
        eventually(lambda: REMOVED in lab.sh("w2", "docker logs kubelet 2>&1"))
        for host in SERVERS:
            assert all(REMOVED in answer(lab, each, "/api/v1/services", host) for each in held)
        while time.monotonic() < minute:
            assert "w2" not in lab.nodes()
            time.sleep(2)

    lab.lbforge("up")
    assert is_ready(lab.nodes()["w2"])
    assert all(REMOVED in answer(lab, each, "/api/v1/services") for each in held)
    lab.assert_settled()


@pytest.mark.long
def test_a_server_that_was_off_honours_a_revocation_and_up_brings_its_list_up_to_date(lab):
    viewer = granted(lab, "bob", "--role=view")
    lab.lab("stop", "cp3")
    assert "when it is back" in lab.lbforge("access", "revoke", "bob").stderr
    lab.lab("start", "cp3")
    eventually(lambda: answer(lab, lab.kubeconfig, PODS, "cp3") == "ok")
    assert "Forbidden" in answer(lab, viewer, PODS, "cp3")
    assert "[cp3]" in eventually(lambda: lab.lbforge("plan", "--check", status=4)).stdout
    lab.lbforge("up")
    assert "was revoked" in answer(lab, viewer, "/api", "cp3")
