"""What was read ahead must not outlive the first change of a host."""

from collections import Counter

import pytest

from tests.unit.operations.fake_hosts import Machine
from tests.unit.operations.world import NEW


def watched(world):
    """Whether the client remembered, at each change and at each list of the Nodes."""
    changes, lists = [], []

    def hook(host, action, subject):
        if subject != "lbforge-lock":
            (lists if action == "list" else changes).append(world.api.remembers)

    world.hook = hook
    return changes, lists


def test_an_unchanged_run_reads_from_memory(running):
    world = running()
    changes, lists = watched(world)
    world.run()
    assert (changes, set(lists)) == ([], {True})


def test_a_run_with_changes_in_view_never_does(running):
    world = running()
    changes, lists = watched(world)
    world.run("upgrade", kubernetes_version=NEW)
    assert set(changes) == set(lists) == {False}


@pytest.mark.parametrize("surprise", ["restart", "deleted Node"])
def test_a_change_that_the_hosts_did_not_show_ends_it(running, surprise):
    world = running()
    changes, lists = watched(world)
    if surprise == "restart":
        world.restart("kubelet")
    else:
        del world.api.nodes["w1"]
        world.run()
    assert set(changes) == {False}
    assert (lists[0], lists[-1]) == (True, False)


@pytest.fixture
def probes(monkeypatch):
    """How often each host's scheduler was probed."""
    counts, probe = Counter(), Machine.probe

    def counting(machine, process):
        counts[machine.name] += process == "kube-scheduler"
        return probe(machine, process)

    monkeypatch.setattr(Machine, "probe", counting)
    return counts


@pytest.mark.parametrize(("fresh_seconds", "times"), [(3600, 1), (-1, 2)])
def test_a_host_is_probed_again_only_if_its_answers_are_old(
    running, probes, monkeypatch, fresh_seconds, times
):
    world = running()
    monkeypatch.setattr("lbforge.operations.read_ahead.FRESH_SECONDS", fresh_seconds)
    probes.clear()
    world.run()
    assert +probes == dict.fromkeys(("cp1", "cp2", "cp3"), times)


def test_a_change_puts_the_probes_in_doubt(running, probes, monkeypatch):
    world = running()
    monkeypatch.setattr("lbforge.operations.read_ahead.FRESH_SECONDS", 3600)
    monkeypatch.setattr("lbforge.operations.converge.claim_endpoint", lambda run: run.check_lock())
    probes.clear()
    world.run()
    assert +probes == dict.fromkeys(("cp1", "cp2", "cp3"), 2)
