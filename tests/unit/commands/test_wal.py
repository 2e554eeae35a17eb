"""etcd's log in a directory of the user's, against hosts in memory and with the real script."""

import pytest

from lbforge.commands.remove import remove_cluster
from tests.unit.commands.test_anchors import wal
from tests.unit.plan.clusters import roles

SEGMENT = f"{0:016x}-{10:016x}.wal"
USERS = {"wal/notes.wal", "wal/notes.tmp", f"other/{SEGMENT}"}
CORRUPT = {f"wal.corrupt-1/{SEGMENT}"}
ALL = {f"wal/{SEGMENT}", f"wal/{SEGMENT}.broken", "wal/0.tmp", *CORRUPT, *USERS}


@pytest.fixture
def world(running):
    world = running(roles(3, 0), services=wal("/ssd"))
    for machine in world.machines.values():
        machine.scripted.add("/ssd")
        for path in (machine.on_disk("/ssd") / file for file in ALL):
            path.parent.mkdir(exist_ok=True)
            path.touch()
    return world


def left_on(world, name):
    disk = world.machines[name].on_disk("/ssd")
    return {str(path.relative_to(disk)) for path in disk.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kept", [{}, {"cp3": ("worker",)}], ids=["the host", "the role"])
@pytest.mark.parametrize("has_container", [True, False])
def test_it_goes_with_the_member(world, kept, has_container):
    if not has_container:
        del world.machines["cp3"].by_name["etcd"]
    world.edit(roles(2, 0) | kept)
    world.run(yes=True)
    assert (left_on(world, "cp3"), left_on(world, "cp1")) == (USERS, ALL)


def test_a_member_that_joins_again_keeps_what_was_set_aside(world):
    world.machines["cp3"].stop("etcd")
    world.machines["cp3"].etcd_data = None
    world.run()
    assert left_on(world, "cp3") == USERS | CORRUPT


def test_it_goes_with_the_cluster(world):
    remove_cluster(world.config, world, world, cluster_id=None, break_lock=False)
    assert [left_on(world, name) for name in world.machines] == [USERS] * 3
