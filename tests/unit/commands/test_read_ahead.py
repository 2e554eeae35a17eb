"""What was read ahead must not outlive the first change of a host."""

import pytest

from tests.unit.commands.world import NEW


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
