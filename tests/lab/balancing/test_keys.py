"""The state's copies and the quick rotations, on this cluster because it has two API servers."""

import json

from tests.lab.harness import replaced
from tests.lab.keys import (
    keys_in_etcd,
    reads_back,
    served_certificate,
    tokens_renewed,
    write_secret,
)


def test_a_lost_state_comes_back_from_the_hosts(lab):
    state, kubeconfig = lab.state.read_text(), lab.kubeconfig.read_text()
    lab.state.unlink()
    lab.kubeconfig.unlink()
    assert "lbforge state recover" in lab.lbforge("up", status=3).stderr
    assert lab.json("plan", "--check", "--recover-state")["changes"] == []
    assert (lab.state.read_text(), lab.kubeconfig.read_text()) == (state, kubeconfig)

    lab.state.write_text("{")
    lab.lbforge("state", "recover")
    assert lab.state.read_text() == state
    assert lab.state.stat().st_mode & 0o777 == 0o600
    assert lab.sh("w1", "ls /etc/lbforge/state* 2>/dev/null || :") == ""


def test_one_services_certificates_rotate_and_outdate_an_old_state(lab):
    stale, before = lab.state.read_text(), lab.all_containers()
    old = served_certificate(lab, "cp1", 10259)
    with lab.config_restored():
        lab.set("certificates.lifetime", "45d")
        lab.lbforge("cert", "rotate", "--service=scheduler")
    assert replaced(before, lab.all_containers()) == {(h, "kube-scheduler") for h in ("cp1", "cp2")}
    new = served_certificate(lab, "cp1", 10259)
    assert new.public_key() != old.public_key()
    listed = {entry["name"]: entry for entry in lab.json("cert", "list")["certificates"]}
    assert listed["kube-scheduler"]["expires"] == f"{new.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}"
    assert (listed["kube-scheduler"]["days_left"], listed["kubelet"]["days_left"]) == (44, 3649)

    lab.state.write_text(stale)
    assert "is out of date" in lab.lbforge("up", status=3).stderr
    assert lab.json("state", "recover")["generation"] > json.loads(stale)["generation"]


def test_a_new_encryption_key_rewrites_every_secret(lab):
    write_secret(lab, "before")
    (old,) = keys_in_etcd(lab, "cp1")
    lab.lbforge("encrypt", "rotate-key")
    (key,) = keys_in_etcd(lab, "cp1")
    assert key != old
    assert reads_back(lab, "before")


def test_a_new_service_account_key_renews_the_tokens_of_running_pods(lab):
    with tokens_renewed(lab):
        lab.lbforge("cert", "rotate", "--service-account-key")
