"""`up --update-only`."""

import itertools

import pytest

from lbforge.cli.reports.outcome import outcome_report
from lbforge.cluster.lock import LOCK_NAME
from lbforge.commands.converge import converge
from lbforge.commands.request import Request
from lbforge.errors import LbforgeError, RefusedError
from tests.unit.commands.world import NEW, OLD, Killed
from tests.unit.plan.clusters import CONTROL, roles

pytestmark = pytest.mark.timeout(180)


def update_only(world, **settings):
    world.settings |= settings
    world.events, world.warnings = [], []
    request = Request(
        "up", world, check_ports=False, allow_erasures=lambda _: None, workers_only=True
    )
    return converge(world.config, request, world)


def test_a_worker_joins_at_the_clusters_version_and_the_upgrade_waits(running):
    world = running(roles(1, 1))
    before, pinned = world.ids(), world.state.software
    world.edit(roles(1, 2))
    outcome = update_only(world, kubernetes_version=NEW)
    assert {host for host, _, _ in world.ids() - before} == {"w2"}
    assert before < world.ids()
    assert (world.versions("kubelet"), outcome.version) == ({OLD}, OLD)
    assert (world.state.software, [*world.state.hosts]) == (pinned, ["cp1", "w1", "w2"])
    document, text = outcome_report(outcome)
    assert {"cp1: replace kube-apiserver", "w2: replace kubelet"} < {*document["left_undone"]}
    assert "without --update-only:\n  cp1: replace" in text
    world.run()
    assert world.versions("kubelet") == {NEW}


def test_a_worker_leaves_and_nothing_else_is_repaired(running):
    world = running(roles(1, 2))
    world.machines["cp1"].stop("kube-scheduler")
    world.edit(roles(1, 1))
    assert outcome_report(update_only(world))[0]["left_undone"] == ["cp1: start kube-scheduler"]
    assert (world.machines["w2"].by_name, sorted(world.api.nodes)) == ({}, ["cp1", "w1"])
    assert not world.machines["cp1"].serves("kube-scheduler")


@pytest.mark.parametrize(
    "change", [{"cp2": CONTROL}, {"w1": ["worker", "etcd"]}, {"cp1": [*CONTROL, "worker"]}]
)
def test_other_changes_of_members_are_refused(running, change):
    world = running(roles(1, 1))
    world.edit(world.hosts | change)
    with pytest.raises(RefusedError, match=f"change roles: {next(iter(change))}\n"):
        update_only(world)
    assert world.events == []


def test_an_unreachable_newcomer_fails_the_run_but_not_the_others(running):
    world = running(roles(1, 0))
    world.edit(roles(1, 2))
    world.machines["w2"].powered = False
    with pytest.raises(LbforgeError, match="w2 did not join"):
        update_only(world)
    assert world.api.nodes.keys() == {"cp1", "w1"}


def test_a_new_cluster_is_created_whole(bare):
    world = bare(roles(1, 1))
    assert update_only(world).undone is None
    assert world.api.nodes.keys() == {"cp1", "w1"}
    assert any("no effect" in warning for warning in world.warnings)


@pytest.mark.parametrize("point", [0, 3, 8, 10])
def test_an_interrupted_join_is_finished_by_the_same_command(running, point):
    world, changes = running(roles(1, 0)), itertools.count()
    world.edit(roles(1, 1))

    def kill(host, action, subject):
        if host == "w1" and next(changes) == point:
            raise Killed

    world.hook = kill
    with pytest.raises(Killed):
        update_only(world)
    world.machines["cp1"].by_name.pop(LOCK_NAME, None)
    assert update_only(world).undone == []
    assert world.machines["w1"].serves("lbforge-agent")
