"""What a restore decides and in which order it acts. The lab shows that etcd agrees."""

import hashlib
import json
from dataclasses import replace

import pytest

from lbforge.backup.archive import STATE
from lbforge.backup.attachments import Attachments
from lbforge.cluster.config_copy import travelling_copy
from lbforge.commands.etcd.opening import Source
from lbforge.commands.etcd.restore import restore_snapshot
from lbforge.config.paths import state_path
from lbforge.engine.etcd.snapshot_inputs import series_of
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.errors import HostError
from lbforge.state.store import load_state, parse_state, state_text
from tests.unit.commands.fake_disk import write_snapshot
from tests.unit.commands.test_access import grant, revoke
from tests.unit.commands.test_keys import rotated
from tests.unit.commands.world import NEW, OLD, Killed
from tests.unit.plan.clusters import make_config, roles

KIT = "lbforge-backup/live/kit.json"


@pytest.fixture
def restore(tmp_path):
    """From a snapshot's name, or from a file with this state. With None, the file is etcd's own."""

    def run(world, state, **options):
        source = Source(state) if isinstance(state, str) else Source("good", snapshot_with(state))
        world.events = []
        arguments = (world.config, world, world, source, lambda *_: None)
        return restore_snapshot(*arguments, check_ports=False, **options)

    def snapshot_with(state):
        path = tmp_path / "good"
        if state:
            members = {STATE: state_text(state).encode()}
            version, series = state.software.versions.kubernetes, series_of(state)
            write_snapshot(path, Attachments(state.cluster_id, version, [], members, "", series))
        else:
            database = bytes(16) + bytes.fromhex("edda0ced")
            path.write_bytes(database + hashlib.sha256(database).digest())
        return path

    return run


def kit_state(content):
    return parse_state(Attachments.load(content).members["cluster.lbstate"], "kit")


def test_the_hosts_kit_follows_the_state_and_goes_with_the_schedule(running):
    world = running()
    keepers = {each for each in world.ids() if each[1] == "lbforge-backup"}
    world.hosts |= {"w3": ["worker"]}
    world.machines["w3"] = type(world.machines["w1"])("w3", world)
    world.run()
    assert kit_state(world.machines["cp2"].files[KIT][0]) == world.state
    assert KIT not in world.machines["w1"].files
    world.run(services={"etcd": {"backup_config": {"enabled": False}}})
    assert world.machines["cp2"].files[KIT][0] == b""
    assert len(keepers) == 3
    assert keepers <= world.ids()


def test_the_snapshot_before_an_upgrade_takes_the_cluster_back_to_the_old_version(running, restore):
    world = running()
    world.run("upgrade", kubernetes_version=NEW)
    newer = world.state
    del world.settings["kubernetes_version"]
    (taken,) = world.path.parent.glob("disks/cp1/var/backups/lbforge/before-rollout-*.zip")
    restore(world, taken.stem)
    assert world.versions("kube-apiserver") == world.versions("kubelet") == {OLD}
    assert world.state.generation > newer.generation

    world.settings["kubernetes_version"] = OLD
    with pytest.raises(RefusedError, match=f"from Kubernetes {NEW}"):
        restore(world, newer)


def test_what_does_not_fit_is_refused_with_nothing_stopped(running, restore):
    world = running()
    before, state = world.ids(), world.state
    for archived, message in (
        (replace(state, cluster_id="feedface"), "first run `lbforge remove`"),
        (replace(state, fixed=state.fixed | {"prefix_path": "/opt"}), "cannot change"),
        (None, "--use-local-state"),
    ):
        with pytest.raises(RefusedError, match=message):
            restore(world, archived)
    world.machines["cp3"].powered = False
    with pytest.raises(RefusedError, match="out of the file"):
        restore(world, state)
    assert (world.ids(), world.state) == (before, state)


def test_data_that_cannot_be_built_stops_nothing(running, restore):
    world = running()
    before = world.ids()

    def full(host, *event):
        if (host, *event) == ("cp2", "start", "task"):
            raise HostError("cp2: no space left on device")

    world.hook = full
    with pytest.raises(RefusedError, match="no space left"):
        restore(world, world.state)
    assert world.ids() == before


def test_dead_members_are_left_behind_by_taking_them_out_of_the_file(running, restore):
    world = running()
    state = world.state
    for name in ("cp1", "cp2"):
        world.machines[name].powered = False
        del world.hosts[name]
    assert restore(world, state).dropped == ["cp1", "cp2"]
    assert set(world.state.hosts) == set(world.api.nodes) == {"cp3", "w1", "w2"}


def test_a_dead_worker_leaves_the_rest_to_up_and_not_to_another_restore(running, restore):
    world = running()
    world.machines["w2"].powered = False
    with pytest.raises(LbforgeError, match=r"(?s)data is restored.*finish with `lbforge up`"):
        restore(world, world.state)
    world.machines["w2"].powered = True
    world.run()


@pytest.mark.parametrize("state_lost", [False, True])
def test_a_restore_brings_back_no_key_no_access_and_no_host(running, restore, state_lost):
    world = running(roles(1, 2))
    alice, _ = grant(world, "alice")
    archived = world.state
    revoke(world, "alice")
    revoke(world, "admin")
    del world.hosts["w2"]
    world.run(yes=True)
    rotated(world, "authorities")
    rotated(world, "encryption")
    present = world.state
    if state_lost:
        state_path(world.path).unlink()
    seen = []
    world.hook = lambda *event: seen.append((event, world.state and world.state.keyring))
    restore(world, archived)
    assert (world.state.keyring, world.state.admissions) == (present.keyring, present.admissions)
    assert all(who in world.denials_on("cp1") for who in (alice.id, "kube-admin", "node:w2"))
    at_start = next(keyring for event, keyring in seen if event[1:] == ("start", "kube-apiserver"))
    assert at_start.other_encryption_keys == {"key1": archived.keyring.encryption_key}


@pytest.mark.parametrize("keep_access", [False, True])
def test_with_nothing_but_the_archive_its_kubeconfigs_end(running, restore, keep_access):
    world = running(roles(1, 1))
    alice, _ = grant(world, "alice")
    archived = world.state
    state_path(world.path).unlink()
    world.reinstall("cp1")
    del world.hosts["w1"]
    restore(world, archived, keep_access=keep_access)
    denials = world.denials_on("cp1")
    assert [who in denials for who in (alice.id, "kube-admin")] == [not keep_access] * 2
    assert "system:node:w1" in denials
    assert world.state.keyring == archived.keyring


def test_keys_that_a_restore_replaces_are_kept(running, restore):
    world = running(roles(1, 0))
    archived = world.state
    world.run(services={"kube-api": {"secrets_encryption_config": {"enabled": False}}})
    present = world.state
    restore(world, archived)
    (kept,) = world.path.parent.glob("cluster.before-restore-*.lbstate")
    assert load_state(kept) == present


def test_after_a_kill_at_any_step_up_never_starts_a_mix_and_a_restore_finishes(running, restore):
    world = running(roles(3, 1))
    state = world.state
    for _ in range(2):  # The second takes as many steps as all later ones.
        restore(world, state)
    refusals = 0
    for step in range(0, len(world.events), 9):

        def kill(*_, step=step):
            if len(world.events) >= step:
                raise Killed

        world.hook = kill
        with pytest.raises(Killed):
            restore(world, state)
        world.hook = lambda *_: None
        for machine in world.machines.values():
            machine.by_name.pop("lbforge-lock", None)
        if not all(world.machines[name].serves("etcd") for name in ("cp1", "cp2", "cp3")):
            with pytest.raises(RefusedError, match="was interrupted"):
                world.run()
            refusals += 1
        restore(world, state)
        assert not world.run().changes
    assert refusals


def test_the_archives_copy_of_the_file_keeps_the_versions_and_drops_a_mirrors_login():
    images = {"mirror": "https://me:hunter2@files.example.com", "versions": {"runc": "1.4.1"}}
    copy = travelling_copy(make_config(images=images))
    assert json.loads(copy)["images"]["versions"] == {"runc": "1.4.1"}
    assert "hunter2" not in copy


@pytest.mark.parametrize(("address", "is_peer"), [("192.0.2.200", True), ("192.0.2.201", False)])
def test_a_drill_at_another_address_sends_no_adverts_to_the_original(
    running, restore, address, is_peer
):
    world = running(roles(1, 0), control_plane_endpoint={"host": "192.0.2.200"})
    archived = world.state
    world.settings["control_plane_endpoint"] = {"host": address}
    world.edit({"spare": world.hosts["cp1"]})
    restore(world, archived)
    peers = world.machines["spare"].files["lbforge-keepalived/live/peers.conf"][0].decode()
    assert ("192.0.2.1" in peers.split()) is is_peer
