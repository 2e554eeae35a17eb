import random
from collections import Counter

from lbforge.config.model import Role
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.plan.budget import make_budget
from lbforge.plan.coordinator import Coordinator, batches
from tests.unit.plan.scenarios import random_scenario

STORMY_TICKS = 30
LONGEST_TURN = 4


def simulate(seed):
    """Bystanders come and go and the cluster is unreadable at times; then all is calm."""
    rng = random.Random(seed)
    scenario = random_scenario(rng)
    names = list(scenario.roles)
    due = rng.sample(names, rng.randint(1, len(names)))
    serial, canary = rng.random() < 0.15, rng.random() < 0.3
    failure_rate = rng.choice([0, 0, 0.15])
    coordinator = Coordinator(scenario.budget(), due, serial=serial, canary=canary)
    down, turns, succeeded, failed, seen = set(), {}, [], [], Counter()

    for tick in range(STORMY_TICKS + (LONGEST_TURN + 1) * len(due)):
        stormy = tick < STORMY_TICKS
        for host in [host for host, ends in turns.items() if ends <= tick]:
            del turns[host]
            good = rng.random() >= failure_rate
            (succeeded if good else failed).append(host)
            coordinator.finish(host, succeeded=good)
        if coordinator.finished:
            break
        down = {host for host in down if stormy and rng.random() < 0.8}
        if stormy and rng.random() < 0.4:
            down.add(rng.choice(names))
        readable = not stormy or rng.random() < 0.8
        # A host in flight may or may not look unavailable.
        out = down | {host for host in turns if rng.random() < 0.5}
        one_only = serial or (canary and not succeeded)

        had_room = coordinator.has_room()
        for host in coordinator.admit(out if readable else None):
            assert readable and had_room and not failed, seed  # noqa: PT018
            assert scenario.allows(host, down | turns.keys()), seed
            assert not (one_only and turns), seed
            turns[host] = tick + rng.randint(1, LONGEST_TURN)
        waiting = set(due) - {*turns, *succeeded, *failed}
        if readable and not failed and not (one_only and turns):
            assert not any(scenario.allows(host, down | turns.keys()) for host in waiting), seed
        seen.update(together=len(turns) > 1, held_up=bool(waiting and readable and not turns))

    assert coordinator.finished, seed
    assert not turns, seed
    assert failed or sorted(succeeded) == sorted(due), seed
    return seen + Counter(failed=len(failed), unreadable=tick > 0 and not readable)


def test_the_budget_always_holds_is_always_used_and_the_wave_always_ends():
    seen = sum(map(simulate, range(600)), Counter())
    assert min(seen[case] for case in ("together", "held_up", "failed", "unreadable")) > 20


def workers(count, limit, due=None, **options):
    names = [f"w{n}" for n in range(1, count + 1)]
    budget = make_budget(
        {name: [Role.WORKER] for name in names},
        MaxUnavailable.parse("1"),
        MaxUnavailable.parse(limit),
    )
    return Coordinator(budget, due or names, **options)


def test_bystanders_that_die_take_their_share_of_the_budget():
    coordinator = workers(8, "3", due=["w1", "w2", "w3", "w4", "w5", "w6"])
    for host in coordinator.admit(()):
        coordinator.finish(host, succeeded=True)
    assert coordinator.admit({"w7", "w8"}) == ["w4"]


def test_nothing_is_admitted_while_the_cluster_cannot_be_read():
    coordinator = workers(2, "2")
    assert coordinator.admit(None) == []
    assert coordinator.admit(()) == ["w1", "w2"]


def test_a_host_that_is_not_ready_because_of_its_turn_counts_once_and_has_not_failed():
    coordinator = workers(3, "2")
    coordinator.admit(())
    coordinator.finish("w2", succeeded=True)
    assert coordinator.admit({"w1"}) == ["w3"]
    assert coordinator.failed == set()


def test_a_host_that_is_out_already_goes_at_no_further_charge():
    assert workers(3, "1").admit({"w2"}) == ["w2"]


def test_skipping_the_last_hosts_ends_the_wave():
    coordinator = workers(2, "1")
    coordinator.skip({"w1", "w2"})
    assert coordinator.finished


def test_batches_preview_the_order():
    assert batches(workers(5, "2"), ()) == [["w1", "w2"], ["w3", "w4"], ["w5"]]
    assert batches(workers(4, "3", canary=True), ()) == [["w1"], ["w2", "w3", "w4"]]
    assert batches(workers(2, "2", serial=True), ()) == [["w1"], ["w2"]]
