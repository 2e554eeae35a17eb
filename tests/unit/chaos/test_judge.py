"""Each check passes a good history, and fails one that breaks its invariant."""

from dataclasses import replace

import pytest

from tests.chaos import judge
from tests.chaos.judge import Container, Node, Outage, Result
from tests.chaos.rounds import Operation, Shape, draw


def stopped(host, start, end, killed=()):
    events = [(start, "kill", "etcd"), *([(end, "start", "etcd")] if end else [])]
    return judge.outages_in_events(host, events, killed, until=1000)


def sampled(*spans, gap=(0, 0)):
    """Asks once a second, but for the gap. A span is (host, why, first second, last second)."""
    return judge.outages_in_samples(
        (t, t + 0.1, [(host, why) for host, why, first, last in spans if first <= t <= last])
        for t in range(1, 60)
        if not gap[0] <= t <= gap[1]
    )


def fault(host, start, end):
    return [Outage(host, "power-off", start, start, end)]


WITHIN_BUDGET = {
    "one after the other": stopped("cp1", 10, 12) + stopped("cp2", 13, 15),
    "one of each role": stopped("cp1", 10, 20) + sampled(("w1", "cordoned", 12, 15)),
    "the fault comes second": stopped("cp1", 10, 20) + fault("cp2", 11, 30),
    "the fault is too new to know of": fault("cp2", 9, 30) + stopped("cp1", 10, 20),
    "the fault is over": fault("cp2", 1, 9) + stopped("cp1", 10, 20),
    "the fault made the request": stopped("cp1", 10, 20) + stopped("cp2", 12, 15, (11.9, 12.1)),
    "a repair": sampled(("cp1", "etcd fails", 5, 20)) + fault("cp2", 1, 30) + stopped("cp1", 9, 20),
    "the rest of a turn": (
        sampled(("w1", "cordoned", 5, 30)) + fault("w2", 8, 30) + stopped("w1", 20, 22)
    ),
    "a cordon seen late": fault("w2", 10, 30) + sampled(("w1", "cordoned", 9, 30), gap=(9, 19)),
}
OVER_BUDGET = {
    "two at once": stopped("cp1", 10, 12) + stopped("cp2", 10.1, 12),
    "two cordons at once": sampled(("w1", "cordoned", 5, 9), ("w2", "cordoned", 5, 9)),
    "one never came back": stopped("cp1", 10, None) + stopped("cp2", 50, 52),
    "one is started and not yet well": (
        stopped("cp1", 10, 11) + sampled(("cp1", "etcd fails", 10, 20)) + stopped("cp2", 12, 16)
    ),
    "a stop that the port shows first": (
        fault("cp2", 1, 30) + sampled(("cp1", "etcd fails", 10, 20)) + stopped("cp1", 10.2, 12)
    ),
    "a stop beside a dead host": fault("cp2", 5, 30) + stopped("cp1", 10, 12),
    "a cordon beside a NotReady node": sampled(
        ("w1", "NotReady", 1, 30), ("w2", "cordoned", 9, 15)
    ),
    "a stop after the fault's own": stopped("cp1", 10, 20) + stopped("cp2", 15, 16, (11.9, 12.1)),
}


@pytest.mark.parametrize("name", WITHIN_BUDGET)
def test_a_history_within_the_budget_passes(name):
    assert judge.over_budget(WITHIN_BUDGET[name]) == []


@pytest.mark.parametrize("name", OVER_BUDGET)
def test_a_history_over_the_budget_fails(name):
    assert judge.over_budget(OVER_BUDGET[name])


def test_a_command_may_fail_under_the_fault_but_not_after_it():
    done, failed = Result(0, ""), Result(1, "error: cp1: no answer\n  run it again\n")
    assert judge.bad_endings(failed, [Result(3, ""), done]) == []
    assert judge.bad_endings(Result(-9, ""), [done]) == []
    assert judge.bad_endings(done, [failed]) == [
        "run again, the command exited with 1: cp1: no answer"
    ]
    assert judge.bad_endings(Result(2, ""), [done])
    assert judge.bad_endings(Result(1, "Traceback (most recent call last):"), [done])
    assert not failed.asks_for_another_run


def test_a_write_must_be_on_every_member():
    assert judge.lost_writes(["a"], {"cp1": {"a"}, "cp2": {"a", "unacknowledged"}}) == []
    (problem,) = judge.lost_writes(["a", "b"], {"cp1": {"a", "b"}, "cp2": {"a"}})
    assert problem == "cp2 lacks 1 acknowledged writes, such as b"


def test_an_address_needs_exactly_one_holder():
    problems = judge.wrongly_held({"a": ["w1"], "b": [], "c": ["w1", "w2"]})
    assert problems == ["b is held by no host", "c is held by w1 and w2"]


def test_nothing_may_be_left_over():
    names = ("etcd", "etcd-previous", "lbforge-lock", "lbforge-task-0a1b")
    nodes = {"w1": Node("v1"), "w2": Node("v1", cordoned=True)}
    problems = judge.leftovers({"cp1": [Container(name, "1") for name in names]}, nodes)
    assert [problem.split()[0] for problem in problems] == ["w2", *names[1:]]


NODES = dict.fromkeys(Shape().hosts, Node(Shape().version))
OLD, NEW = Container("etcd", "1", "etcd"), Container("etcd", "2", "etcd --quota=7")
FLAG = {"replaces": ("etcd",), "flag": ("etcd.extra_args.quota", "7")}


def unfinished(containers=None, nodes=NODES, **asked):
    round_ = replace(draw(0, Shape()), operation=Operation("", ("up",), Shape(), 1, **asked))
    return judge.unfinished(round_, {"cp1": [OLD]}, containers or {}, nodes, {"kept"})


def test_an_operation_that_took_effect_passes():
    assert unfinished({"cp1": [NEW], "w3": []}, snapshot="kept", **FLAG) == []
    assert unfinished({"cp1": [NEW]}, replaces=("etcd",)) == []


def test_an_operation_that_did_not_take_effect_fails():
    assert unfinished({"cp1": [OLD]}, **FLAG) == ["etcd on cp1 lacks --quota=7"]
    assert unfinished({"cp1": [OLD]}, replaces=("etcd",)) == ["etcd on cp1 was not replaced"]
    assert unfinished({"cp4": [NEW]}) == ["cp4 is not in the cluster, and has etcd"]
    assert unfinished(snapshot="other") == ["no host has the snapshot other"]
    assert unfinished(nodes=NODES | {"w1": Node("v1.32.3")}) == ["w1 runs v1.32.3"]
    assert unfinished(nodes=NODES | {"w3": NODES["w1"]})
