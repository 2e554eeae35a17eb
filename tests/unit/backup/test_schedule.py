import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from lbforge.agent.backup import Keeper
from lbforge.backup.archive import Archive
from lbforge.backup.attachments import Attachments
from lbforge.backup.directory import Directory
from lbforge.backup.layout import RESERVE_BYTES, SCHEDULE_FILE
from lbforge.backup.names import Entry, expired_rollouts, rollout_name
from lbforge.backup.schedule import Schedule
from lbforge.errors import LbforgeError, RefusedError

HOUR, DAY = 3600, 86400
KIT = Attachments("0123456789abcdef", "v1.34.3", [], {"cluster.lbstate": b"{}"}, "", "01234567")
DRILL = replace(KIT, series="feedface")
SCHEDULE = Schedule(12 * HOUR, 2, 600, [], None)
DATA = os.urandom(4096)


def whole():
    return [DATA, hashlib.sha256(DATA).digest()]


def broken():
    yield DATA
    raise LbforgeError("etcd does not answer")


@pytest.fixture
def directory(tmp_path):
    return Directory(tmp_path)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.path.iterdir()}


def test_each_interval_gets_one_snapshot_and_only_this_clusters_oldest_go(directory):
    directory.save("by-hand", KIT, whole(), 0)
    theirs = SCHEDULE.keep(directory, DRILL, whole, 0)
    for hours in (1, 2, 13, 14, 25, 26):
        SCHEDULE.keep(directory, KIT, whole, hours * HOUR)
    assert {entry.name: entry.created / HOUR for entry in directory.entries()} == {
        "by-hand": 0,
        theirs: 0,
        "recurring-19700101T120000Z-01234567": 13,
        "recurring-19700102T000000Z-01234567": 25,
    }


def test_archives_from_before_encryption_are_taken_again_for_the_bucket(
    directory, tmp_path_factory, monkeypatch
):
    age = tmp_path_factory.mktemp("bin") / "age"
    age.write_text("#!/bin/sh\nexec cat")
    age.chmod(0o755)
    monkeypatch.setenv("PATH", str(age.parent), prepend=os.pathsep)
    directory.save("by-hand", KIT, whole(), 0)
    for days in (1, 2):
        SCHEDULE.keep(directory, KIT, whole, days * DAY)
    encrypting = replace(SCHEDULE, recipients=["age1"])
    name = encrypting.keep(directory, replace(KIT, recipients=["age1"]), whole, 2 * DAY + 1)
    assert directory.manifest(f"{name}.zip").recipients == ["age1"]


def test_what_0_2_0_wrote_is_of_the_clusters_first_series():
    manifest = Directory(Path(__file__).parent).manifest("format-1.zip")
    assert manifest.series == manifest.cluster_id[:8]
    kit = {key: value for key, value in json.loads(KIT.dump()).items() if key != "series"}
    assert Attachments.load(json.dumps(kit).encode()) == KIT


def test_a_name_is_taken_over_only_when_asked(directory):
    directory.save("mine", KIT, whole(), 1)
    with pytest.raises(RefusedError, match="mine already"):
        directory.save("mine", KIT, whole(), 2)
    assert directory.manifest("mine.zip").created == 1
    directory.save("mine", KIT, whole(), 3, replace=True)
    assert directory.manifest("mine.zip").created == 3


def test_another_clusters_snapshots_from_before_rollouts_stay(directory):
    for day, kit in enumerate([DRILL, *[KIT] * 6]):
        directory.save(rollout_name(day * DAY), kit, whole(), day * DAY)
    directory.expire_rollouts(KIT.series, 30 * DAY)
    assert sorted(entry.created // DAY for entry in directory.entries()) == [0, 2, 3, 4, 5, 6]


def test_settings_of_another_version_are_a_failure_that_status_sees(directory):
    (directory.path / SCHEDULE_FILE).write_text(json.dumps({"version": 99, "enabled": False}))
    keeper = Keeper(directory, 0, None, directory.path)
    assert keeper._attempt() is None
    assert "settings of version 99" in keeper._failure


def test_a_clock_that_went_back_does_not_cost_the_snapshot_just_taken(directory):
    for days in (7, 8, 1):
        name = SCHEDULE.keep(directory, KIT, whole, days * DAY)
    assert name in {entry.name for entry in directory.entries()}


@pytest.mark.parametrize("take", [broken, lambda: [DATA]], ids=["broken off", "no checksum"])
def test_a_failure_leaves_the_directory_as_it_was(directory, take):
    for days in (1, 2):
        name = SCHEDULE.keep(directory, KIT, whole, days * DAY)
    before = contents(directory)
    with pytest.raises(LbforgeError):
        SCHEDULE.keep(directory, KIT, take, 3 * DAY)
    with pytest.raises(LbforgeError):
        directory.save(name, KIT, take(), 3 * DAY, replace=True)
    assert contents(directory) == before


def test_a_snapshot_leaves_room_for_etcd(directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=RESERVE_BYTES + 100))
    with pytest.raises(LbforgeError, match="disk is full"):
        directory.save("big", KIT, whole(), 0)
    assert contents(directory) == {}


def test_what_a_killed_writer_left_does_not_reach_the_next_archive(directory):
    (directory.path / ".partial").write_bytes(bytes(100_000))
    directory.save("next", KIT, whole(), 0)
    assert list(contents(directory)) == ["next.zip"]
    with (directory.path / "next.zip").open("rb") as file:
        Archive(file).verify()


def test_five_snapshots_from_before_rollouts_stay_and_all_of_the_last_day():
    def at(hours):
        return Entry(rollout_name(hours * HOUR) + ".zip", hours * HOUR, 1)

    old, recent = [at(1), at(2)], [at(hours) for hours in range(90, 97)]
    assert set(expired_rollouts([*old, *recent, Entry("mine.zip", 0, 1)], 100 * HOUR)) == set(old)
    assert expired_rollouts([*old, *recent[:4]], 100 * HOUR) == old[:1]
