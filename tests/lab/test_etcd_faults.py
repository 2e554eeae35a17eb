"""Three members, of which one is damaged, cut off or moved."""

import pytest

from tests.lab.corruption import DATABASE, assert_set_aside_by_up
from tests.lab.etcd_faults import (
    QUOTA,
    assert_a_larger_quota_makes_room,
    assert_followed,
    assert_refused_across,
    dropping,
    leader_and_followers,
    renumber,
)
from tests.lab.harness import eventually, started_lab
from tests.lab.membership import etcd_members

pytestmark = pytest.mark.long
WAL = "/var/lib/etcd/member/wal"
OVERWRITE = "dd if=/dev/urandom conv=notrunc bs=4k"
PAGES = f"$(($(stat -c%s {DATABASE}) / 4096 - 2))"
DAMAGE = {
    "database-pages": f"{OVERWRITE} seek=2 count={PAGES} of={DATABASE}",
    "wal-overwritten": f"{OVERWRITE} seek=4 count=4 of=$(ls {WAL}/*.wal | tail -1)",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with started_lab(tmp_path_factory.mktemp("etcd-faults"), "--workers=0") as lab:
        lab.set(QUOTA, 32 << 20)
        lab.lbforge("up")
        yield lab


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_that_shows_only_when_up_starts_the_member_is_mended(lab, damage):
    lab.sh("cp2", f"docker stop etcd; {DAMAGE[damage]}")
    assert_set_aside_by_up(lab, "cp2")


def test_a_member_that_cannot_get_its_port_keeps_its_data(lab):
    before = etcd_members(lab, "cp1")
    lab.sh("cp2", "docker stop etcd")
    squat = f"docker run --detach --name squatter --network host {lab.image} httpd -f -p 2380"
    lab.sh("cp2", squat)
    try:
        failure = lab.lbforge("up", status=None)
    finally:
        lab.sh("cp2", "docker rm --force squatter")
    assert failure.returncode
    assert "2380" in failure.stderr
    assert "services.etcd" not in failure.stderr
    lab.lbforge("up")
    assert etcd_members(lab, "cp1") == before


def test_a_follower_that_is_cut_off_from_the_leader_is_left_alone_while_others_are_repaired(lab):
    leader, follower, other = leader_and_followers(lab)
    with lab.config_restored(), dropping(lab, follower, leader):
        lab.set("services.kube-api.extra_args", {"event-ttl": "2h"})
        assert_refused_across(lab, (leader, follower), "plan")
        assert_refused_across(lab, (leader, follower), "up")
        lab.sh(other, "docker stop kube-proxy")
        assert "is broken" in lab.lbforge("up", status=1).stderr
        assert lab.sh(other, "docker ps --quiet --filter name=kube-proxy")
    eventually(lab.healthy)


def test_a_link_that_is_closed_one_way_is_named_with_its_direction(lab):
    _, first, second = leader_and_followers(lab)
    with dropping(lab, first, second, "--protocol tcp --dport 2380"):
        refusal = assert_refused_across(lab, (first, second), "etcd", "defrag")
    assert f"from {second} to {first}" in refusal


@pytest.mark.spends_lab
def test_a_larger_quota_lifts_the_alarm_and_a_member_is_followed_to_a_new_address(lab):
    assert_a_larger_quota_makes_room(lab)
    before = etcd_members(lab, "cp1")["cp3"]["ID"]
    renumber(lab, "cp3", "198.18.0.53")
    lab.lbforge("up")
    assert etcd_members(lab, "cp1")["cp3"]["ID"] == before
    assert_followed(lab, "cp3")
