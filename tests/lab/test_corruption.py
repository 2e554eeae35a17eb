"""The other ways in which corruption shows, with etcd's log on a disk of its own."""

import base64
from contextlib import suppress

import pytest

from tests.lab.corruption import (
    DAMAGE,
    ETCDCTL,
    assert_replaced_by_up,
    compact,
    damage,
    named_by_status,
    served,
)
from tests.lab.harness import eventually, started_lab
from tests.lab.membership import etcd_members

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with started_lab(tmp_path_factory.mktemp("corruption"), "--workers=0") as lab:
        lab.set("services.etcd.extra_args.wal-dir", "/fast/wal")
        lab.set("services.etcd.extra_binds", ["/var/lib/fast:/fast"])
        lab.lbforge("up")
        yield lab


def lead(lab, host):
    members = etcd_members(lab, "cp1")
    endpoints = ",".join(member["clientURLs"][0] for member in members.values())
    etcdctl = f"docker exec --env ETCDCTL_ENDPOINTS={endpoints} etcd etcdctl"
    eventually(lambda: lab.sh("cp1", f"{etcdctl} move-leader {members[host]['ID']:x}"))


def raise_alarm(lab):
    """etcd may get there first, and then refuses the write that a compaction needs."""

    def is_up():
        return "CORRUPT" in lab.sh("cp1", f"{ETCDCTL} alarm list")

    if not is_up():
        with suppress(AssertionError):
            compact(lab, "cp1")
    eventually(is_up, interval=2)


def test_a_member_that_will_not_start_with_a_changed_value_is_replaced(lab):
    name = damage(lab, "cp2", "cp1", unnoticed=False)
    assert eventually(lambda: named_by_status(lab)) == ["cp2"]
    assert_replaced_by_up(lab, "cp2", name)


def test_a_corrupt_leader_raises_the_alarm_and_is_itself_replaced(lab):
    name = damage(lab, "cp3", "cp1", unnoticed=True)
    lab.sh("cp3", "docker restart kube-apiserver")
    eventually(lambda: serves_damage(lab, "cp3", name))
    lead(lab, "cp3")
    raise_alarm(lab)
    assert named_by_status(lab) == ["cp3"]
    assert "alarm is lifted" in lab.lbforge("plan").stdout
    assert_replaced_by_up(lab, "cp3", name)


def serves_damage(lab, host, name):
    try:
        return served(lab, host, name) == DAMAGE
    except OSError:
        return False


@pytest.mark.spends_lab
def test_with_no_majority_up_refuses_and_a_trusted_members_data_is_restored(lab):
    names = [damage(lab, host, "cp1", unnoticed=True) for host in ("cp2", "cp3")]
    eventually(lambda: "no majority" in lab.lbforge("status", status=1).stdout)
    raise_alarm(lab)
    before = lab.all_containers()
    assert "snapshot-restore" in lab.lbforge("up", status=3).stderr
    assert lab.all_containers() == before

    lab.lbforge("etcd", "snapshot-save", "--name=trusted")
    copy = lab.directory / "trusted.zip"
    copy.write_bytes(base64.b64decode(lab.sh("cp1", "base64 /var/backups/lbforge/trusted.zip")))
    restore = ("etcd", "snapshot-restore", f"--file={copy}", "--yes")
    assert "wal-dir" in lab.lbforge(*restore, status=3).stderr
    lab.set("services.etcd.extra_args", {})
    lab.lbforge(*restore)
    assert [served(lab, "cp3", name) for name in names] == names
    lab.assert_settled()
