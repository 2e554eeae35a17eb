import hashlib
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from lbforge.backup.archive import Archive
from lbforge.backup.directory import RESERVE_BYTES, Directory
from lbforge.backup.kit import Kit
from lbforge.backup.names import Entry, expired_rollouts, rollout_name
from lbforge.backup.s3 import Bucket
from lbforge.backup.schedule import Schedule
from lbforge.errors import LbforgeError

HOUR, DAY = 3600, 86400
KIT = Kit("0123456789abcdef", "v1.34.3", [], {"cluster.lbstate": b"{}"}, "")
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
    theirs = SCHEDULE.keep(directory, replace(KIT, cluster_id="feedfacefeedface"), whole, 0)
    for hours in (1, 2, 13, 14, 25, 26):
        SCHEDULE.keep(directory, KIT, whole, hours * HOUR)
    assert {entry.name: entry.created / HOUR for entry in directory.entries()} == {
        "by-hand": 0,
        theirs: 0,
        "recurring-19700101T120000Z-01234567": 13,
        "recurring-19700102T000000Z-01234567": 25,
    }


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
        directory.save(name, KIT, take(), 3 * DAY)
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
    def at(hours, suffix=".zip"):
        return Entry(rollout_name(hours * HOUR) + suffix, hours * HOUR, 1)

    old, recent = [at(1, ".db"), at(2)], [at(hours) for hours in range(90, 97)]
    assert set(expired_rollouts([*old, *recent, Entry("mine.zip", 0, 1)], 100 * HOUR)) == set(old)
    assert expired_rollouts([*old, *recent[:4]], 100 * HOUR) == old[:1]


def test_the_signature_is_that_of_amazons_example():
    key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
    bucket = Bucket("", "examplebucket", "", "us-east-1", "AKIAIOSFODNN7EXAMPLE", key)
    headers = {
        "host": "examplebucket.s3.amazonaws.com",
        "x-amz-content-sha256": hashlib.sha256().hexdigest(),
        "x-amz-date": "20130524T000000Z",
    }
    assert bucket.authorization("GET", "/", "max-keys=2&prefix=J", headers).endswith(
        "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"
    )
