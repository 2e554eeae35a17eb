"""Flags that say where data lies or who signed it, on a live cluster."""

import base64
import json

import pytest

from tests.lab.harness import eventually
from tests.lab.workloads import manifest

ISSUERS = "services.kube-api.extra_args_array.service-account-issuer"
OLD, NEW = "https://kubernetes.default.svc.cluster.local", "https://issuer.example"


def test_they_are_refused_before_anything_changes(lab):
    before = lab.all_containers(), lab.state.read_text()
    with lab.config_restored():
        lab.set(ISSUERS, [NEW])
        lab.set("services.etcd.extra_env", ["ETCD_WAL_DIR=/var/lib/etcd/wal"])
        for command in ("plan", "up"):
            refusal = lab.lbforge(command, status=3).stderr
            assert "service-account-issuer would go from" in refusal
            assert "wal-dir would go from" in refusal
    assert (lab.all_containers(), lab.state.read_text()) == before


def new_token(lab):
    eventually(lambda: lab.get("serviceaccount", "default"))
    return lab.kubectl("create", "token", "default")


def is_accepted(lab, token):
    review = manifest("authentication.k8s.io/v1", "TokenReview", "review", spec={"token": token})
    answer = lab.kubectl("create", "--filename=-", "--output=json", input=json.dumps(review))
    return json.loads(answer)["status"].get("authenticated")


@pytest.mark.spends_lab
@pytest.mark.long
def test_a_new_issuer_takes_over_in_two_runs_and_old_tokens_stay_valid(lab):
    old = new_token(lab)
    for issuers in ([OLD, NEW], [NEW, OLD]):
        lab.set(ISSUERS, issuers)
        lab.lbforge("up")
    new = new_token(lab)
    assert json.loads(base64.urlsafe_b64decode(new.split(".")[1] + "=="))["iss"] == NEW
    assert is_accepted(lab, old)
    assert is_accepted(lab, new)
    lab.assert_settled()
