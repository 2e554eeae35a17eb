"""The real scripts, on directories that stand for hosts. The lab has the way through Docker."""

import os
from dataclasses import replace

import pytest

from lbforge.backup.directory import Directory
from lbforge.backup.layout import RESERVE_BYTES
from lbforge.cluster.begin import begin
from lbforge.cluster.connection import open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.members import former_nodes
from lbforge.config.paths import HostPaths
from lbforge.engine.effects import effects_of
from lbforge.engine.etcd.snapshot_inputs import series_of
from lbforge.errors import LbforgeError
from lbforge.phases.snapshots.handover import hand_over
from tests.unit.backup.test_schedule import DAY, KIT, whole
from tests.unit.plan.clusters import CONTROL, roles

PATHS = HostPaths("/")
RECURRING = "recurring-19700101T000000Z-01234567"


def snapshots(host):
    return Directory(host.on_disk(PATHS.snapshots))


def held(host):
    return {entry.name: entry.created for entry in snapshots(host).entries()}


@pytest.fixture
def world(running):
    """cp1 has left the file, and cp2 stays."""
    world = running(roles(2, 0))
    world.edit({"cp2": CONTROL})
    for machine in world.machines.values():
        machine.facts["may_hold_snapshots"] = True
        machine.scripted = {PATHS.etcd, PATHS.snapshots, "/var/backups"}
    return world


@pytest.fixture
def cluster(world):
    """The host that leaves, the one that stays, and what they put in their archives."""
    own = replace(KIT, cluster_id=world.state.cluster_id, series=series_of(world.state))
    return *world.machines.values(), own


def hand_over_from_cp1(world):
    config = world.config
    with (
        open_session(config, world, world, former_nodes(config, world.state)) as session,
        cluster_lock(session, "up", state=world.state) as lock,
        effects_of(begin(session, changes_members=True), lock) as effects,
    ):
        hand_over(effects, "cp1")


def test_only_copies_move_and_nothing_of_the_cluster_stays(world, cluster):
    leaver, heir, own = cluster
    for name, there, here in (("both", 10, 11), (RECURRING, 10, DAY), ("saved-anew", 10, DAY)):
        snapshots(heir).save(name, own, whole(), there)
        snapshots(leaver).save(name, own, whole(), here)
    for name in ("only", "damaged-there"):
        snapshots(leaver).save(name, own, whole(), 5)
    (snapshots(heir).path / "damaged-there.zip").write_bytes(b"PK")
    os.utime(snapshots(heir).path / "damaged-there.zip", (5, 5))
    snapshots(leaver).save(
        "earlier", replace(KIT, cluster_id="feedface", series="feedface"), whole(), 1
    )
    (snapshots(leaver).path / ".partial").touch()
    for host, name in ((leaver, "1"), (leaver, "2"), (heir, "2")):
        (host.on_disk(f"{PATHS.etcd}/before-restore-{name}/member") / host.name).touch()
    (leaver.on_disk(f"{PATHS.etcd}/corrupt-1/member") / "db").touch()

    hand_over_from_cp1(world)

    assert held(heir) == {
        "both": 10,
        RECURRING: 10,
        "saved-anew": 10,
        f"saved-anew-from-cp1-{DAY}": DAY,
        "only": 5,
        "damaged-there": 5,
        "damaged-there-from-cp1-5": 5,
    }
    assert [path.name for path in leaver.on_disk("/").rglob("*") if path.is_file()] == [
        "earlier.zip"
    ]
    old_data = sorted(heir.on_disk(PATHS.etcd).glob("before-restore-*/member/*"))
    assert [path.name for path in old_data] == ["cp1", "cp2"]


def test_without_room_elsewhere_the_only_copy_stays(world, cluster):
    leaver, heir, own = cluster
    snapshots(leaver).save("only", own, whole(), 5)
    df = heir.on_disk("/bin") / "df"
    df.write_text(f"#!/bin/sh\necho {RESERVE_BYTES}")
    df.chmod(0o755)
    with pytest.raises(LbforgeError, match=r"(?s)only copy.*disk is full"):
        hand_over_from_cp1(world)
    assert (held(leaver), held(heir)) == ({"only": 5}, {})


def test_a_directory_that_the_hosts_share_is_left_alone(world, cluster):
    leaver, heir, own = cluster
    snapshots(heir).save("shared", own, whole(), 5)
    (leaver.on_disk("/var/backups") / "lbforge").symlink_to(snapshots(heir).path)
    hand_over_from_cp1(world)
    assert [path.name for path in snapshots(heir).path.iterdir()] == ["shared.zip"]


def test_a_damaged_copy_does_not_stand_in_for_a_good_one(world, cluster):
    leaver, heir, own = cluster
    for host in (leaver, heir):
        snapshots(host).save("both", own, whole(), 5)
    good, damaged = ((snapshots(host).path / "both.zip") for host in (leaver, heir))
    content = good.read_bytes()
    at = damaged.read_bytes().index(b"\x1f\x8b\x08") + 12
    with damaged.open("r+b") as file:
        file.seek(at)
        file.write(b"XXXX")
    assert snapshots(heir).manifest("both.zip")
    hand_over_from_cp1(world)
    assert (snapshots(heir).path / "both-from-cp1-5.zip").read_bytes() == content


def test_a_drill_leaves_the_originals_archives_where_they_are(world, cluster):
    leaver, heir, own = cluster
    snapshots(leaver).save("production", replace(own, series="d1d1d1d1"), whole(), 5)
    for name in ("plain.db", ".partial"):
        (snapshots(leaver).path / name).touch()
    hand_over_from_cp1(world)
    assert (len(list(snapshots(leaver).path.iterdir())), held(heir)) == (3, {})
    (warning,) = (each for each in world.warnings if "hold keys" in each)
    assert warning.endswith("plain.db, production.zip")
