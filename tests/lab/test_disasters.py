"""One host's authorities expire and its state is lost; then it is too, and three replace it."""

import shutil
from datetime import UTC, datetime

import pytest

from tests.lab.access import answer
from tests.lab.harness import eventually, started_lab
from tests.lab.keys import reads_back, served_certificate, write_secret
from tests.lab.membership import EVERYTHING, assert_as_listed, list_nodes
from tests.lab.snapshots import assert_as_remembered, remember
from tests.lab.workloads import deployed, pod

pytestmark = pytest.mark.long
RESTORE = ("etcd", "snapshot-restore", "--yes")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=4", "--workers=0")
    with started_lab(tmp_path_factory.mktemp("disasters"), *shape) as lab:
        list_nodes(lab, cp1=EVERYTHING)
        with lab.config_restored():
            lab.set("certificates.authority_lifetime", "2m")
            lab.lbforge("up")
        write_secret(lab, "before")
        yield lab


def test_the_state_comes_back_while_the_api_is_down(lab):
    state, kubeconfig = lab.state.read_text(), lab.kubeconfig.read_text()
    lab.sh("cp1", "docker pause kube-apiserver etcd")
    try:
        lab.state.unlink()
        lab.kubeconfig.unlink()
        lab.lbforge("state", "recover")
    finally:
        lab.sh("cp1", "docker unpause kube-apiserver etcd")
    assert (lab.state.read_text(), lab.kubeconfig.read_text()) == (state, kubeconfig)


def test_expired_authorities_are_replaced_over_ssh_alone(lab):
    end = served_certificate(lab, "cp1").not_valid_after_utc
    eventually(lambda: datetime.now(UTC) > end, 130)
    lab.sh("cp1", "docker restart --time=1 etcd kube-apiserver")
    assert "--rotate-ca" in lab.lbforge("cert", "rotate", status=3).stderr
    lab.lbforge("cert", "rotate", "--rotate-ca")
    assert reads_back(lab, "before")
    with deployed(lab, pod(lab, "after")):
        assert lab.kubectl("exec", "after", "--", "hostname") == "after"
    lab.assert_settled()


def test_a_plain_etcdctl_snapshot_is_restored_with_the_local_state(lab, tmp_path):
    remember(lab, "plain")
    lab.sh("cp1", "docker exec etcd etcdctl snapshot save /var/lib/etcd/plain.db")
    plain = shutil.copy(f"/proc/{lab.pid('cp1')}/root/var/lib/etcd/plain.db", tmp_path)
    seen = remember(lab, "later")
    assert "--use-local-state" in lab.lbforge(*RESTORE, f"--file={plain}", status=3).stderr
    lab.lbforge(*RESTORE, f"--file={plain}", "--use-local-state")
    assert_as_remembered(lab, "plain", beyond=seen)


def test_three_new_hosts_need_only_a_local_archive(lab, tmp_path):
    archive = tmp_path / "offsite.zip"
    remember(lab, "saved")
    lab.lbforge("etcd", "snapshot-save", f"--file={archive}")
    seen = remember(lab, "later")
    lab.lab("stop", "cp1")
    lab.state.unlink()
    old_admin = lab.kubeconfig.rename(tmp_path / "old")
    list_nodes(lab, **dict.fromkeys(("cp2", "cp3", "cp4"), EVERYTHING))
    assert lab.json(*RESTORE, f"--file={archive}")["dropped"] == ["cp1"]
    assert_as_remembered(lab, "saved", beyond=seen)
    assert reads_back(lab, "before")
    assert "was revoked" in answer(lab, old_admin, "/api", "cp2")
    assert_as_listed(lab)
