"""For random files, states and faults, `plan` refuses when `up` does, and lists what it does."""

import itertools
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, event, given, settings
from hypothesis import strategies as st

from lbforge.cluster.desired.strategy import Strategy
from lbforge.cluster.lock import LOCK_NAME
from lbforge.engine.repair import Suspect
from lbforge.engine.steps import Rollout, Undecided, alterations, identity
from lbforge.errors import LbforgeError
from lbforge.plan.diff import Action, Change
from tests.unit.commands.world import NEW, Killed
from tests.unit.kube.fake_api import pod
from tests.unit.plan.clusters import CONTROL, roles

WORKER = ["worker"]
MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata: {a: b}"
SHAPES = (roles(1, 1), roles(2, 0), roles(3, 2), {"e1": ["etcd"], "cp1": ["controlplane"]})
SETTINGS = (
    {"kubernetes_version": NEW},
    {"kubernetes_version": "v1.32.3"},
    {"services": {"kube-api": {"extra_args": {"max-requests-inflight": "800"}}}},
    {"services": {"kubelet": {"extra_args": {"max-pods": "50"}}}},
    {"services": {"etcd": {"extra_args": {"heartbeat-interval": "200"}}}},
    {"services": {"kube-api": {"extra_args": {"etcd-prefix": "/elsewhere"}}}},
    {"services": {"kube-controller": {"cluster_cidr": "10.99.0.0/16"}}},
    {"load_balancer": {"pools": [{"name": "web", "addresses": ["192.0.2.128/28"]}]}},
    {"dns": {"provider": "coredns"}},
    {"addons": MAP},
)
PROCESSES = ("etcd", "kube-apiserver", "kube-scheduler", "kubelet", "lbforge-haproxy")


def add_worker(world, name, process):
    world.edit(world.hosts | {"w9": WORKER})


def add_server(world, name, process):
    world.edit(world.hosts | {"cp9": CONTROL})


def take_out(world, name, process):
    world.edit({other: held for other, held in world.hosts.items() if other != name})


def make_worker(world, name, process):
    world.edit(world.hosts | {name: WORKER})


def make_server(world, name, process):
    world.edit(world.hosts | {name: CONTROL})


def power_off(world, name, process):
    world.machines[name].powered = False


def reinstall(world, name, process):
    world.reinstall(name)


def stop(world, name, process):
    if process in world.machines[name].by_name:
        world.machines[name].stop(process)


def delete(world, name, process):
    world.machines[name].by_name.pop(process, None)


def lose_etcd_data(world, name, process):
    stop(world, name, "etcd")
    world.machines[name].etcd_data = None


def cordon(world, name, process):
    if name in world.api.nodes:
        world.api.set_node(name, {"spec": {"unschedulable": True}})


def delete_node(world, name, process):
    world.api.nodes.pop(name, None)


def run_pod_with_empty_dir(world, name, process):
    world.api.pods.append(pod(f"on-{name}", nodeName=name, volumes=[{"emptyDir": {}}]))


EDITS = (add_worker, add_server, take_out, make_worker, make_server)
FAULTS = (
    *(power_off, reinstall, stop, delete, lose_etcd_data),
    *(cordon, delete_node, run_pod_with_empty_dir),
)


def some(happenings):
    where = st.tuples(st.sampled_from(happenings), st.integers(0, 4), st.sampled_from(PROCESSES))
    return st.lists(where, max_size=2)


def happen(world, happenings):
    names = list(world.hosts)
    for happening, place, process in happenings:
        happening(world, names[place % len(names)], process)


def kill_a_run(world, point):
    writes = itertools.count()

    def hook(host, action, subject):
        if action != "list" and next(writes) == point:
            raise Killed

    world.hook = hook
    with suppress(Killed, LbforgeError):
        world.run(yes=True)
    world.hook = lambda *_: None
    for machine in world.machines.values():
        machine.by_name.pop(LOCK_NAME, None)


def attempt(command):
    try:
        return command(), None
    except LbforgeError as error:
        return None, error


def writes(world):
    """A task may only read, and a refused run still removes those that a kill has left."""
    return [event for event in world.writes() if event[2] != "task"]


def started(steps):
    changes = (step for step in alterations(steps) if isinstance(step, Change))
    starts = (Action.CREATE, Action.START, Action.REPLACE)
    return {(change.host, change.process.name) for change in changes if change.action in starts}


@settings(
    max_examples=int(os.environ.get("LBFORGE_EXAMPLES", 60)),
    derandomize="LBFORGE_EXAMPLES" not in os.environ,
    phases=[Phase.generate],  # The examples are small already, and each takes a cluster.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    shape=st.sampled_from(SHAPES),
    exists=st.sampled_from([True] * 7 + [False]),
    changed=st.lists(st.sampled_from(SETTINGS), max_size=2),
    edits=some(EDITS),
    killed_at=st.none() | st.none() | st.integers(0, 60),
    faults=some(FAULTS),
    command=st.sampled_from(["up", "up", "up", "upgrade"]),
    drain=st.sampled_from([None, True, False]),
)
@pytest.mark.timeout(0)
def test_plan_is_the_first_half_of_up(
    bare, running, shape, exists, changed, edits, killed_at, faults, command, drain
):
    world = running(shape) if exists else bare(shape)
    for setting in changed:
        world.settings |= setting
    happen(world, edits)
    if not world.hosts or attempt(lambda: world.config)[1]:
        return event("the file is not valid")
    if killed_at is not None:
        kill_a_run(world, killed_at)
    happen(world, faults)

    stored = world.state
    plan, foreseen = attempt(lambda: world.plan(command, Strategy(drain=drain)))
    assert (writes(world), world.state) == ([], stored)
    outcome, error = attempt(lambda: world.run(command, Strategy(drain=drain), yes=True))

    if foreseen:
        event(f"both end with {foreseen.exit_code}")
        assert error is not None, foreseen
        assert error.exit_code == foreseen.exit_code, (error, foreseen)
        if error.exit_code != 1:
            assert (str(error), writes(world)) == (str(foreseen), [])
        return None
    assert error is None or error.exit_code == 1, error

    possible = [step.change for step in plan.steps if isinstance(step, Suspect)]
    really_started = {(h, s) for h, action, s in writes(world) if action == "start"}
    if any(isinstance(step, Undecided) for step in plan.steps):
        event("some steps depend on a repair")
        assert error or started(plan.steps) <= really_started
        return None
    # It does what it can, and then says which hosts it had to skip.
    assert error is None or (plan.seen.unreachable and "skipped" in error.message), error
    assert started(plan.steps) <= really_started <= started([*plan.steps, *possible])
    if outcome:
        event("same steps" if alterations(plan.steps) else "nothing to do")
        listed, done = ({*map(identity, alterations(s))} for s in (plan.steps, outcome.steps))
        assert listed <= done <= listed | {*map(identity, possible)}
    for rollout in (step for step in plan.steps if isinstance(step, Rollout) and not possible):
        cordoned = {*world.hosts_that("cordon"), *world.api.cordoned()}
        assert not rollout.cordons or rollout.turns.keys() <= cordoned
    return None
