"""A one-host cluster whose authorities expire, and one that is lost with its state."""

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


def test_expired_authorities_are_replaced_over_ssh_alone(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        with lab.config_restored():
            lab.set("certificates.authority_lifetime", "2m")
            lab.lbforge("up")
        write_secret(lab, "before")
        end = served_certificate(lab, "cp1").not_valid_after_utc
        eventually(lambda: datetime.now(UTC) > end, 130)
        lab.sh("cp1", "docker restart --time=1 etcd kube-apiserver")
        assert "--rotate-ca" in lab.lbforge("cert", "rotate", status=3).stderr
        lab.lbforge("cert", "rotate", "--rotate-ca")
        assert reads_back(lab, "before")
        with deployed(lab, pod(lab, "after")):
            assert lab.kubectl("exec", "after", "--", "hostname") == "after"
        lab.assert_settled()


def test_three_new_hosts_need_only_a_local_archive(tmp_path):
    with started_lab(tmp_path / "lab", "--control-planes=4", "--workers=0") as lab:
        list_nodes(lab, cp1=EVERYTHING)
        lab.lbforge("up")
        write_secret(lab, "before")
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
