"""Snapshots, restores and defragmentation with three members."""

import json

import pytest

from tests.lab.harness import eventually, is_ready, started_lab
from tests.lab.snapshots import assert_as_remembered, remember
from tests.lab.workloads import pod

pytestmark = pytest.mark.long

RESTORE = ("etcd", "snapshot-restore", "--yes")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with started_lab(tmp_path_factory.mktemp("snapshots"), "--workers=0") as lab:
        lab.lbforge("up")
        yield lab


def test_a_killed_restore_blocks_up_and_is_finished_by_another(lab):
    eventually(lambda: lab.get("serviceaccount", "default"))
    lab.apply(pod(lab, "steady", node="cp2"))
    eventually(lambda: is_ready(lab.get("pod/steady")))
    process = lab.sh("cp2", "pgrep -f '[s]leep 1d'")
    remember(lab, "saved")
    assert len(lab.json("etcd", "snapshot-save", "--name=first")["places"]) == 3
    seen = remember(lab, "later")
    lab.sh("cp1", "truncate --size=-100 /var/backups/lbforge/first.zip")

    lab.kill_at("setting the old data aside", *RESTORE, "--name=first")
    assert "was interrupted" in lab.lbforge("up", status=3).stderr
    lab.kill_at("Starting etcd", *RESTORE, "--name=first")
    again = lab.lbforge(*RESTORE, "--name=first", "--output=json")
    assert "passed over the copy on cp1" in again.stderr
    old_data = json.loads(again.stdout)["old_data"]

    assert_as_remembered(lab, "saved", beyond=seen)
    assert lab.sh("cp2", "pgrep -f '[s]leep 1d'") == process
    for host in ("cp1", "cp2", "cp3"):
        assert lab.sh(host, "ls -d /var/lib/etcd/before-restore-*") == old_data
        lab.sh(host, f"grep -q at-later {old_data}/member/snap/db")
    assert [member["healthy"] for member in lab.json("status")["etcd"]["members"]] == [True] * 3


def test_defrag_takes_the_leader_last(lab):
    leader = next(m["host"] for m in lab.json("status")["etcd"]["members"] if m["leader"])
    done = [member["host"] for member in lab.json("etcd", "defrag")["members"]]
    assert (sorted(done), done[-1]) == (["cp1", "cp2", "cp3"], leader)


@pytest.mark.spends_lab
def test_the_last_member_of_three_carries_on_from_its_own_data(lab):
    seen = remember(lab, "last")
    eventually(lambda: lab.sh("cp1", "grep -c at-last /var/lib/etcd/member/snap/db"))
    lab.lab("stop", "cp2", "cp3")
    with lab.edited() as document:
        del document["nodes"][1:]
    assert "no quorum" in lab.lbforge("etcd", "snapshot-save", "--name=last").stderr
    assert lab.json(*RESTORE, "--name=last")["dropped"] == ["cp2", "cp3"]
    assert_as_remembered(lab, "last", beyond=seen)
    assert list(lab.nodes()) == ["cp1"]
