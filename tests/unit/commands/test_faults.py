"""Faults in the middle of a command, of the kinds that `make chaos` brings about."""

import itertools
import subprocess
from contextlib import suppress

import pytest

from lbforge.cluster.lock import LOCK_LABEL, LOCK_NAME
from lbforge.commands.etcd.defrag import defragment
from lbforge.commands.etcd.save import save_snapshot
from lbforge.errors import LbforgeError
from tests.unit.commands.test_membership import assert_matches
from tests.unit.commands.world import Killed
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)


def strays(world):
    return [(m.name, n) for m in world.machines.values() for n in m.by_name.keys() - m.ours()]


def bequeath_lock_to_a_dead_process(world):
    with subprocess.Popen(["true"]) as process:
        pass
    for machine in world.machines.values():
        if lock := machine.by_name.get(LOCK_NAME):
            labels, key = lock["Config"]["Labels"], f"{LOCK_LABEL}.process"
            labels[key] = f"{labels[key].rpartition(' ')[0]} {process.pid}"


@pytest.mark.parametrize(
    "command",
    [lambda *start: save_snapshot(*start, "name", None, None), defragment],
    ids=["snapshot-save", "defrag"],
)
def test_the_next_run_removes_the_task_of_one_that_was_killed(running, command):
    world = running(roles(3, 1))

    def hook(host, action, subject):
        if (action, subject) == ("start", "task"):
            raise Killed

    world.hook = hook
    with pytest.raises(Killed):
        command(world.config, world, world)
    assert any("-task-" in name for _, name in strays(world))

    world.hook = lambda *_: None
    bequeath_lock_to_a_dead_process(world)
    command(world.config, world, world)
    assert strays(world) == []


def test_a_host_that_dies_while_the_nodes_are_listed_holds_up_the_next(running):
    """That request waits for 10 s if it went to the host that died."""
    world = running(roles(3, 1))
    world.shorten(cluster_ready=0.05)

    def hook(host, action, subject):
        if action == "list" and world.hosts_that("remove", "etcd"):
            world.machines["cp1"].powered = False

    world.hook = hook
    with pytest.raises(LbforgeError, match="stopped before cp3"):
        world.restart("etcd")
    assert world.hosts_that("stop", "etcd") == ["cp2"]


def test_a_worker_that_loses_power_at_any_step_of_its_removal_ends_up_empty(running):
    for point in itertools.count():
        world, steps = running(roles(1, 1)), itertools.count()
        worker = world.machines["w1"]

        def hook(host, action, subject, worker=worker, steps=steps, point=point):
            if host == "w1" and next(steps) == point:
                worker.powered = False

        world.edit(roles(1, 0))
        world.hook = hook
        with suppress(LbforgeError):
            world.run(yes=True)
        if worker.powered:
            break
        worker.powered = True
        world.run(yes=True)
        assert_matches(world)
    assert point > 10
