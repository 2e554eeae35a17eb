"""The runner, `Effects` and the rollout, with phases that exist only here."""

import itertools
from contextlib import contextmanager

import pytest

from lbforge.cluster.begin import begin
from lbforge.cluster.connection import open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.engine.effects import effects_of
from lbforge.engine.nodes import node_objects
from lbforge.engine.phase import Caution, Check, Deferred, Phase
from lbforge.engine.replace import replace_processes
from lbforge.engine.rollout import roll
from lbforge.engine.runner import make_plan, run
from lbforge.engine.steps import ObjectChange, Outage, Rollout, Undecided
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.nodes import cordon, is_cordoned
from lbforge.plan.diff import Action, Change
from tests.unit.plan.clusters import roles


@contextmanager
def opened(world):
    with (
        open_session(world.config, world, world) as session,
        cluster_lock(session, "test") as lock,
        effects_of(begin(session), lock) as effects,
    ):
        world.events = []
        yield effects


class Objection(Check):
    title = "an objection"

    def __init__(self, *problems):
        self._problems = problems

    def check(self, want, seen):
        return self._problems


class Cordon(Phase):
    title = "a cordon"
    facts = (node_objects,)

    def decide(self, want, seen):
        if not is_cordoned(seen[node_objects]["w1"]):
            yield from (Outage("w1 takes no pods"), ObjectChange("Node w1"))

    def act(self, steps, effects):
        cordon(effects.kube, "w1", "test")
        effects.record(*steps)


@pytest.fixture
def world(running):
    return running(roles(1, 1))


def test_all_refusals_come_at_once_and_before_any_phase_acts(world):
    first, second = Objection(RefusedError("one"), Caution("mind")), Objection(RefusedError("two"))
    with opened(world) as effects, pytest.raises(RefusedError) as refusal:
        run([first, Cordon(), second], effects)
    assert (refusal.value.details, world.warnings[-1]) == (("one", "two"), "mind")
    assert world.api.cordoned() == set()


def test_a_deferred_refusal_lets_earlier_phases_act_and_is_then_no_refusal(world):
    phases = [Cordon(), Objection(Deferred(RefusedError("later")))]
    with opened(world) as effects:
        with pytest.raises(LbforgeError, match="later") as foreseen:
            make_plan(phases, effects.want, effects.observer).require_completion()
        with pytest.raises(LbforgeError, match="later") as failure:
            run(phases, effects)
    assert (foreseen.value.exit_code, failure.value.exit_code) == (1, 1)
    assert world.api.cordoned() == {"w1"}


def test_a_phase_decides_anew_once_an_earlier_one_has_acted(world):
    with opened(world) as effects:
        plan = make_plan([Cordon(), Cordon()], effects.want, effects.observer)
        run([Cordon(), Cordon()], effects)
    assert plan.steps == effects.done == [Outage("w1 takes no pods"), ObjectChange("Node w1")]


def test_a_fact_is_read_once_while_nothing_changes(world):
    world.api.set_node("w1", {"spec": {"unschedulable": True}})
    with opened(world) as effects:
        run([Cordon(), Cordon(), Cordon()], effects)
        assert world.events == [("", "list", "")]


def test_a_phase_that_cannot_read_the_api_is_left_undecided(world):
    world.machines["cp1"].stop("kube-apiserver")
    with opened(world) as effects:
        plan = make_plan([Cordon()], effects.want, effects.observer)
    assert (plan.steps, plan.problems) == ([Undecided("a cordon", "the API does not answer")], [])


def test_an_outage_can_be_declined_before_anything_changes(world):
    def decline(outages):
        raise RefusedError(outages[0])

    with opened(world) as effects, pytest.raises(RefusedError, match="w1 takes no pods"):
        run([Cordon()], effects, decline)
    assert world.api.cordoned() == set()


def test_the_observer_cannot_write(world):
    with opened(world) as effects, pytest.raises(AssertionError, match="only Effects"):
        cordon(effects.observer.kube, "w1", "test")
    assert world.api.cordoned() == set()


WRITES = {
    "container": lambda effects: effects.on("w1").stop(effects.on("w1").seen.containers["kubelet"]),
    "file": lambda effects: effects.on("w1").write({"note": (b"", 0o600)}),
    "task": lambda effects: effects.on("w1").run("do it", "image", ["true"]),
    "API": lambda effects: cordon(effects.kube, "w1", "test"),
    "etcd": lambda effects: effects.etcd("cp1")("/v3/cluster/member/add", b"{}"),
    "state": lambda effects: effects.copy_state(["cp1"]),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_nothing_is_written_without_the_lock(world, write):
    with opened(world) as effects:
        effects.lock.release()
        world.events = []
        with pytest.raises(LbforgeError, match="lost the cluster lock"):
            write(effects)
        assert world.events == []


def test_a_rollout_takes_any_work_within_the_budget_and_stops_at_a_failure(running):
    world, turns = running(roles(1, 3)), itertools.count(1)

    def reboot(name, work):
        assert (world.api.cordoned(), work) == ({name}, ["reboot"])
        if next(turns) == 2:
            raise LbforgeError(f"{name} did not come back")

    with opened(world) as effects:
        rollout = Rollout(
            title="reboots",
            disrupts="the host restarts",
            turns={name: ["reboot"] for name in ("w1", "w2", "w3")},
            budget=effects.want.budget(effects.seen),
            cordons=True,
        )
        assert rollout.batches == [["w1"], ["w2"], ["w3"]]
        with pytest.raises(LbforgeError, match="w2 did not come back"):
            roll(effects, rollout, reboot)
    assert world.hosts_that("cordon") == ["w1", "w2"]


def test_a_process_that_was_stopped_is_replaced_although_the_lock_is_lost_meanwhile(world):
    with opened(world) as effects:

        def lose_the_lock(host, action, subject):
            if (action, subject) == ("stop", "kube-apiserver"):
                effects.lock.release()

        world.hook = lose_the_lock
        process = effects.want.plans["cp1"].processes["kube-apiserver"]
        with pytest.raises(LbforgeError, match="lost the cluster lock"):
            replace_processes(
                effects, "cp1", [Change("cp1", process, Action.REPLACE, running=True)]
            )
    assert world.machines["cp1"].serves("kube-apiserver")
