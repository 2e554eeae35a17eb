"""The snapshot that a rollout starts with."""

from lbforge.commands.etcd.opening import Source
from lbforge.commands.etcd.verify import verify_copies
from lbforge.hosts.errors import HostError
from tests.unit.commands.world import NEW, OLD


def copies(world):
    found = world.path.parent.glob("disks/*/var/backups/lbforge/before-rollout-*.zip")
    return {path.parents[3].name: path for path in found}


def test_it_is_on_every_etcd_host_and_each_copy_is_verified_by_itself(running):
    world = running()
    world.run("upgrade", kubernetes_version=NEW)
    damaged = copies(world)["cp2"]
    damaged.write_bytes(damaged.read_bytes()[:-50])
    found = verify_copies(world.config, world, world, Source(damaged.stem))
    assert [(copy.place, copy.readable, copy.kubernetes) for copy in found.copies] == [
        ("cp1", True, OLD),
        ("cp2", False, None),
        ("cp3", True, OLD),
    ]
    assert not found.verified


def test_a_host_that_cannot_take_it_is_named_and_holds_up_nothing(running):
    def fail(*event):
        if event == ("cp1", "start", "task") and world.machines["cp1"].has_task("save"):
            raise HostError("the disk is full")

    world = running()
    world.hook = fail
    world.restart("kube-scheduler")
    assert copies(world).keys() == {"cp2", "cp3"}
    assert any(w.startswith("cp1 has no before-rollout-") for w in world.warnings)
