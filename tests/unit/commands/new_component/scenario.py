"""Run by test_new_component.py, on a source tree that has the exporter."""

from lbforge.cli import inputs
from lbforge.commands.remove import remove_cluster
from lbforge.plan.diff import Change
from tests.unit.commands.test_keys import rotated
from tests.unit.commands.world import NEW, OLD

NAME, HOSTS = "lbforge-exporter", ["cp1", "cp2", "cp3"]


def test_the_exporter_from_plan_to_removal(bare):
    world = bare()

    def started_after(earlier):
        starts = [subject for _, action, subject in world.events if action == "start"]
        return earlier in starts and earlier not in starts[starts.index(NAME) :]

    planned = [step for step in world.plan().steps if isinstance(step, Change)]
    assert [change.host for change in planned if change.process.name == NAME] == HOSTS

    world.run()
    assert sorted(world.hosts_that("start", NAME)) == HOSTS
    assert started_after("kube-apiserver")
    assert world.versions(NAME) == {OLD}

    world.run(kubernetes_version=NEW)
    assert started_after("kubelet")
    assert world.versions(NAME) == {NEW}

    before = world.ids()
    world.run("restart", restart=inputs.restart(world.config, ["exporter"], ["cp2"]))
    assert [(host, name) for host, name, _ in world.ids() - before] == [("cp2", NAME)]

    before = world.ids()
    rotated(world, "certificates", *inputs.certificate_holders(["exporter"]))
    assert {(host, name) for host, name, _ in world.ids() - before} == {(h, NAME) for h in HOSTS}

    remove_cluster(world.config, world, world, cluster_id=None, break_lock=False)
    assert world.ids() == set()
