"""Rotations and the state's copies, against hosts in memory."""

import json
from datetime import timedelta

import pytest

from lbforge.commands.recover import recover_state
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.config.paths import state_path
from lbforge.errors import LbforgeError, RefusedError
from lbforge.pki.keyring import now
from lbforge.state.copies import COPY_NAME
from tests.unit.commands.world import NEW, Killed
from tests.unit.plan.clusters import roles


def rotated(world, kind, *processes):
    world.events = []
    return rotate(world.config, Request("rotate", world, check_ports=False), world, kind, processes)


def recovered(world):
    return recover_state(world.config, world, world)


def kill_at(world, wanted, times=1):
    seen = []

    def hook(*event):
        seen.extend([event] * (event == wanted))
        if len(seen) == times and event == wanted:
            raise Killed

    world.hook = hook


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_job_killed_in_any_step_is_finished_by_one_that_starts_with_no_state(running, step):
    world = running()
    old = world.state.keyring
    kill_at(world, ("cp2", "create", "kube-apiserver"), step)
    with pytest.raises(Killed):
        rotated(world, "authorities")
    for machine in world.machines.values():
        machine.by_name.pop("lbforge-lock", None)  # It would take 22 s to expire.
    begun = world.state.keyring
    assert begun.rotation.step == step
    state_path(world.path).unlink()
    assert recovered(world).state.keyring == begun
    with pytest.raises(RefusedError, match="another rotation"):
        rotated(world, "encryption")

    rotated(world, "authorities")
    done = world.state.keyring
    assert done.authorities in (begun.authorities, begun.other_authorities)
    assert (done.ca() != old.ca(), done.other_authorities, done.rotation) == (True, {}, None)
    assert not world.run().changes


def test_an_unreachable_host_delays_certificates_and_forbids_new_authorities(running):
    world = running(upgrade_strategy={"max_unavailable_worker": 2})
    world.machines["w2"].powered = False
    with pytest.raises(RefusedError, match="needs every host"):
        rotated(world, "authorities")
    with pytest.raises(LbforgeError, match="skipped w2"):
        rotated(world, "certificates", "kube-proxy")
    world.machines["w2"].powered = True
    assert {change.host for change in rotated(world, "certificates", "kube-proxy").changes} == {
        "w2"
    }


def test_expired_certificates_are_repaired_with_no_cordon(running, time_machine):
    world = running(certificates={"lifetime": "10d"})
    rotated(world, "certificates")
    time_machine.move_to(now() + timedelta(days=11))
    with pytest.raises(RefusedError, match="certificates expired"):
        world.run()
    with pytest.raises(RefusedError, match="certificates have expired"):
        rotated(world, "certificates", "kubelet")
    rotated(world, "certificates")
    assert sorted(world.hosts_that("create", "kube-proxy")) == sorted(world.hosts)
    assert world.hosts_that("cordon") == []


def test_a_rotation_is_no_upgrade(running):
    world = running()
    world.settings["kubernetes_version"] = NEW
    with pytest.raises(RefusedError, match="other versions"):
        rotated(world, "certificates")
    assert world.state.keyring.rotation is None


@pytest.mark.parametrize("as_often", [False, True])
def test_a_stale_state_changes_nothing_and_is_set_aside(running, as_often):
    world, path = (world := running()), state_path(world.path)
    stale = json.loads(path.read_text())
    rotated(world, "certificates", "kube-scheduler")
    current = world.state
    path.write_text(json.dumps(stale | ({"generation": current.generation} if as_often else {})))
    before = path.read_text()
    with pytest.raises(RefusedError, match="out of date"):
        world.run()
    assert world.hosts_that("write") == []
    assert (recovered(world).set_aside.read_text(), world.state) == (before, current)
    assert not recovered(world).replaced


def test_a_copy_that_was_cut_short_is_passed_over_and_mended(running):
    world = running()
    state, files = world.state, world.machines["cp1"].files
    whole = files[COPY_NAME]
    files[COPY_NAME] = (whole[0][:-20], 0o600)
    state_path(world.path).unlink()
    assert recovered(world).state == state
    world.run()
    assert files[COPY_NAME] == whole
    assert COPY_NAME not in world.machines["w1"].files


@pytest.fixture
def years_later(time_machine):
    later = now() + timedelta(days=3651)
    return lambda: time_machine.move_to(later)


def test_an_expired_authority_is_replaced_although_a_host_is_dead(running, years_later):
    world = running()
    world.machines["w2"].powered = False
    world.api.set_node("w2", {"status": {"conditions": []}})
    years_later()
    with pytest.raises(LbforgeError, match="skipped w2"):
        rotated(world, "authorities")
    del world.hosts["w2"]
    world.run(yes=True)
    rotated(world, "authorities")
    assert world.state.keyring.rotation is None


def test_new_control_plane_hosts_get_the_state_before_the_old_ones_go(running):
    world = running(roles(1, 1))
    world.edit({"cp9": world.hosts["cp1"], "w1": world.hosts["w1"]})
    kill_at(world, ("cp1", "delete", "node"))
    with pytest.raises(Killed):
        world.run(yes=True)
    state = world.state
    state_path(world.path).unlink()
    assert recovered(world).state == state


def test_a_copy_on_a_host_that_leaves_shows_that_the_state_is_stale(running):
    world = running(roles(1, 1))
    stale = state_path(world.path).read_text()
    rotated(world, "certificates", "kube-scheduler")
    state_path(world.path).write_text(stale)
    world.edit({"cp9": world.hosts["cp1"], "w1": world.hosts["w1"]})
    with pytest.raises(RefusedError, match="out of date"):
        world.run(yes=True)
    assert recovered(world).replaced
