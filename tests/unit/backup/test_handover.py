"""The real scripts, on directories that stand for hosts. The lab has the way through Docker."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from lbforge.backup.directory import Directory
from lbforge.config.paths import HostPaths
from lbforge.engine.host_effects import HostEffects
from lbforge.errors import LbforgeError
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.phases.snapshots import handover
from lbforge.phases.snapshots.places import Copy
from lbforge.progress import Progress
from tests.unit.backup.test_schedule import DAY, KIT, whole

PATHS = HostPaths("/")
RECURRING = "recurring-19700101T000000Z-01234567"


def path_on(host, directory):
    path = Path(f"{host.root}{directory}")
    path.mkdir(parents=True, exist_ok=True)
    return path


def snapshots(host):
    return Directory(path_on(host, PATHS.snapshots))


def held(host):
    return {entry.name: entry.created for entry in snapshots(host).entries()}


def task(host, action, image, command, *rest, Binds=()):
    directory = path_on(host, (Binds or rest[0])[0].partition(":")[0])
    command = [word.replace("cd /mnt", "cd .") for word in command]
    if "verify" in command:
        command = [sys.executable, "-m", "lbforge.agent.backup", directory, *command[-2:]]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if done.returncode:
        raise HostError(f"{host.name}: could not {action}", details=[done.stdout, done.stderr])
    return done.stdout.splitlines()


def listed(_, host, image):
    found = snapshots(host)
    return [Copy(entry, host, found.manifest(entry.file)) for entry in found.entries()]


def copied(source, directory, name, target, into):
    subprocess.run(
        ["cp", "-a", path_on(source, directory) / name, path_on(target, into)], check=True
    )


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A host that leaves, one that stays, and the effects on them."""
    for target, value in {
        "containers.run_task": task,
        "tasks.output_of": task,
        "tasks.copy_between": copied,
        "on_host": listed,
        "files.write": lambda host, where, tree: [(path_on(host, where) / n).touch() for n in tree],
        "files.contains": lambda host, where, name: (path_on(host, where) / name).exists(),
    }.items():
        monkeypatch.setattr(f"{handover.__name__}.{target}", value)
    facts = SimpleNamespace(may_hold_snapshots=True)
    leaver, heir = (Host(SimpleNamespace(name=n), None, facts, None, {}) for n in ("cp1", "cp2"))
    leaver.root, heir.root = tmp_path / "cp1", tmp_path / "cp2"
    want = SimpleNamespace(
        state=SimpleNamespace(
            has_external_etcd=False, cluster_id=KIT.cluster_id, snapshot_series=KIT.series
        ),
        cluster=SimpleNamespace(etcd_members=[heir], images={"agent": ""}, paths=PATHS),
    )
    observer = SimpleNamespace(host={"cp1": leaver, "cp2": heir}.get, session=None)
    effects = SimpleNamespace(
        want=want,
        seen=SimpleNamespace(hosts={"cp2": heir}),
        observer=observer,
        on=lambda name: HostEffects(name, observer, lambda: None),
        deliver=lambda _: None,
        progress=Progress(),
    )
    return leaver, heir, effects


def test_only_copies_move_and_nothing_of_the_cluster_stays(cluster):
    leaver, heir, effects = cluster
    for name, there, here in (("both", 10, 11), (RECURRING, 10, DAY), ("saved-anew", 10, DAY)):
        snapshots(heir).save(name, KIT, whole(), there)
        snapshots(leaver).save(name, KIT, whole(), here)
    for name in ("only", "damaged-there"):
        snapshots(leaver).save(name, KIT, whole(), 5)
    (snapshots(heir).path / "damaged-there.zip").write_bytes(b"PK")
    os.utime(snapshots(heir).path / "damaged-there.zip", (5, 5))
    snapshots(leaver).save(
        "earlier", replace(KIT, cluster_id="feedface", series="feedface"), whole(), 1
    )
    (snapshots(leaver).path / ".partial").touch()
    for host, name in ((leaver, "1"), (leaver, "2"), (heir, "2")):
        (path_on(host, f"{PATHS.etcd}/before-restore-{name}/member") / host.name).touch()
    (path_on(leaver, f"{PATHS.etcd}/corrupt-1/member") / "db").touch()

    handover.hand_over(effects, "cp1")

    assert held(heir) == {
        "both": 10,
        RECURRING: 10,
        "saved-anew": 10,
        f"saved-anew-from-cp1-{DAY}": DAY,
        "only": 5,
        "damaged-there": 5,
        "damaged-there-from-cp1-5": 5,
    }
    assert [path.name for path in leaver.root.rglob("*") if path.is_file()] == ["earlier.zip"]
    old_data = sorted(path_on(heir, PATHS.etcd).glob("before-restore-*/member/*"))
    assert [path.name for path in old_data] == ["cp1", "cp2"]


def test_without_room_elsewhere_the_only_copy_stays(cluster, monkeypatch):
    leaver, heir, effects = cluster
    snapshots(leaver).save("only", KIT, whole(), 5)
    monkeypatch.setattr(handover, "RESERVE_BYTES", 1 << 60)
    with pytest.raises(LbforgeError, match=r"(?s)only copy.*disk is full"):
        handover.hand_over(effects, "cp1")
    assert (held(leaver), held(heir)) == ({"only": 5}, {})


def test_a_directory_that_the_hosts_share_is_left_alone(cluster):
    leaver, heir, effects = cluster
    snapshots(heir).save("shared", KIT, whole(), 5)
    (path_on(leaver, "/var/backups") / "lbforge").symlink_to(snapshots(heir).path)
    handover.hand_over(effects, "cp1")
    assert [path.name for path in snapshots(heir).path.iterdir()] == ["shared.zip"]


def test_a_damaged_copy_does_not_stand_in_for_a_good_one(cluster):
    leaver, heir, effects = cluster
    for host in (leaver, heir):
        snapshots(host).save("both", KIT, whole(), 5)
    good, damaged = ((snapshots(host).path / "both.zip") for host in (leaver, heir))
    content = good.read_bytes()
    at = damaged.read_bytes().index(b"\x1f\x8b\x08") + 12
    with damaged.open("r+b") as file:
        file.seek(at)
        file.write(b"XXXX")
    assert snapshots(heir).manifest("both.zip")
    handover.hand_over(effects, "cp1")
    assert (snapshots(heir).path / "both-from-cp1-5.zip").read_bytes() == content


def test_a_drill_leaves_the_originals_archives_where_they_are(cluster):
    leaver, heir, effects = cluster
    warnings, effects.want.state.snapshot_series = [], "d1d1d1d1"
    effects.progress = SimpleNamespace(warn=warnings.append)
    snapshots(leaver).save("production", KIT, whole(), 5)
    for name in ("plain.db", ".partial"):
        (snapshots(leaver).path / name).touch()
    handover.hand_over(effects, "cp1")
    assert (len(list(snapshots(leaver).path.iterdir())), held(heir)) == (3, {})
    assert "hold keys" in warnings[0]
    assert warnings[0].endswith("plain.db, production.zip")
