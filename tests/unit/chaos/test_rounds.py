from collections import Counter

import pytest

from tests.chaos.faults import aim
from tests.chaos.kept import KEPT
from tests.chaos.rounds import BUSY, FLAGS, SERVERS, STEP, WORKERS, Fault, Round, Shape, draw


def history(seed, count):
    shape = Shape()
    for number in range(seed, seed + count):
        round_ = draw(number, shape)
        yield round_
        shape = round_.operation.after


def test_a_round_is_replayed_from_its_seed_and_its_shape_in_words():
    for round_ in history(7, 200):
        assert draw(round_.seed, Shape.parse(str(round_.before))) == round_


def test_no_round_asks_for_more_than_the_cluster_can_bear():
    for round_ in history(0, 2000):
        before, after = round_.before, round_.operation.after
        assert len(after.servers) >= 3
        assert len(after.workers) >= 2
        assert len({*before.hosts} ^ {*after.hosts}) <= 1
        assert after.version[:5] >= before.version[:5]
        assert round_.victim in (None, BUSY, *before.hosts)
        assert round_.victim in SERVERS or round_.container not in ("etcd", "lbforge-keepalived")
        assert 1 <= round_.step <= round_.operation.steps


def test_every_operation_meets_every_fault():
    rounds = list(history(0, 2000))
    met = {(round_.operation.title.split()[0], round_.fault) for round_ in rounds}
    kinds = ("flag", "upgrade", "rotate", "snapshot", "add", "remove")
    assert met >= {(kind, fault) for kind in kinds for fault in Fault}
    titles = Counter(round_.operation.title for round_ in rounds)
    assert titles.keys() >= {"rotate all", "rotate-key", *(f"flag of {name}" for name in FLAGS)}
    assert titles.keys() >= {f"remove {host}" for host in SERVERS + WORKERS}
    assert min(titles["upgrade to v1.34.0"], titles["upgrade to v1.34.3"]) > 1


@pytest.mark.parametrize(
    "text",
    ["v1.35.0:cp1,cp2,cp3,w1,w2", "v1.33.4:cp1,cp2,w1,w2", "v1.33.4:cp1,cp2,cp3,w1,w2,w9", ""],
)
def test_a_shape_that_the_lab_cannot_have_is_refused(text):
    with pytest.raises(ValueError, match=r"must be|it takes"):
        Shape.parse(text)


@pytest.mark.parametrize(
    ("victim", "count", "target"),
    [
        (BUSY, 1, ("cp1", "kubelet")),
        (BUSY, 2, ("cp2", "etcd")),
        (BUSY, 3, ("cp2", "etcd")),
        (BUSY, 4, ("w1", "kubelet")),
        ("w2", 2, ("w2", "kubelet")),
    ],
)
def test_the_busy_victim_is_whatever_the_steps_last_named(victim, count, target):
    lines = (
        "cp3: connected",
        "== Rolling etcd",
        "cp2: replacing etcd",
        "cp3: waiting: etcd: cp2 (unreachable) + cp3 = 2, over the limit of 1",
        "== Rolling worker nodes",
        "w1: cordoned",
    )
    steps = STEP.findall("".join(f"2026-01-01T00:00:00Z {line}\n" for line in lines))
    operation = draw(0, Shape()).operation
    round_ = Round(0, Shape(), operation, Fault.KILL_CONTAINER, victim, "kubelet", 3, count, 0)
    assert aim(round_, steps[:count]) == target


@pytest.mark.parametrize(("seed", "shape", "description"), KEPT)
def test_a_kept_seed_still_draws_its_round(seed, shape, description):
    assert str(draw(seed, Shape.parse(shape))) == description
