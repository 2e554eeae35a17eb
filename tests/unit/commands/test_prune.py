"""`docker system prune` in the middle of a command."""

import itertools
from contextlib import suppress

import pytest

from lbforge.cluster.lock import LOCK_NAME
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker.keepers import KEEPER_PREFIX
from tests.unit.commands.test_lock import holders, locked
from tests.unit.commands.test_recovery import ALONE, CRASH, assert_settled, killed_at

pytestmark = pytest.mark.timeout(120)


def prune(world):
    with world._lock:
        for machine in world.machines.values():
            for name, container in list(machine.by_name.items()):
                if container["State"]["Status"] in ("created", "exited"):
                    del machine.by_name[name]


def scheduler(world):
    found = world.machines["cp1"].by_name["kube-scheduler"]
    return found["State"]["Status"], found["Config"]["Cmd"], found["HostConfig"]["Binds"]


def test_the_lock_still_excludes_another_run(running):
    world = running(ALONE)
    world.shorten(lock_heartbeat=0.005)
    with locked(world) as lock:
        lock.check()
        prune(world)
        with pytest.raises(RefusedError, match="is locked by"), locked(world, "up"):
            pass
        lock.check()
    assert holders(world) == []


def test_a_lock_that_is_pruned_before_the_first_change_is_taken_again(running):
    world = running(ALONE)
    world.shorten(lock_heartbeat=60)
    with locked(world) as lock:
        prune(world)
        assert holders(world) == []
        lock.check()
        prune(world)
        assert holders(world) == ["cp1"]


def test_it_is_lost_if_another_run_has_come_between(running):
    world = running(ALONE)
    world.shorten(lock_heartbeat=60)
    with locked(world) as first:
        prune(world)
        with locked(world, "up"), pytest.raises(LbforgeError, match="has lost the cluster lock"):
            first.check()


def test_a_run_that_changes_nothing_does_not_pay_for_the_start(running):
    world = running(ALONE)
    world.shorten(lock_heartbeat=60)
    world.run()
    assert world.hosts_that("create", LOCK_NAME) == ["cp1"]
    assert world.hosts_that("start", LOCK_NAME) == []


def test_a_bad_change_is_rolled_back_whenever_the_prune_comes(running):
    for point in itertools.count():
        world, changes = running(ALONE), itertools.count()
        before = scheduler(world)

        def hook(host, action, subject, world=world, changes=changes, point=point):
            if subject != LOCK_NAME and next(changes) == point:
                prune(world)

        world.hook = hook
        with pytest.raises(LbforgeError, match=r"keeps crashing; rolled back .* which is healthy"):
            world.run(services={"scheduler": CRASH})
        assert scheduler(world) == before
        assert_settled(world)
        if next(changes) <= point:
            break
    assert point > 6


def test_the_way_back_outlasts_a_killed_run_and_a_prune(running):
    for point in itertools.count():
        world = running(ALONE)
        before = scheduler(world)
        if not killed_at(world, point, services={"scheduler": CRASH}):
            break
        prune(world)
        with suppress(LbforgeError):
            world.run()
        assert scheduler(world) == before, point
        world.run(services={})
        assert not [name for _, name, _ in world.ids() if name.startswith(KEEPER_PREFIX)]
        assert not world.run().changes
    assert point > 6
