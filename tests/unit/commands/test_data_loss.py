"""An etcd that has lost its data is neither called healthy nor built upon."""

import json

import pytest

from lbforge.errors import RefusedError
from tests.unit.commands.test_restore import restore as restore
from tests.unit.commands.test_status import status
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)


def start_empty(machine):
    ask = machine.ask_etcd
    machine.ask_etcd = lambda call, request: (
        (200, json.dumps({})) if call == "range" else ask(call, request)
    )


def stop_and_erase(machine):
    machine.stop("etcd")
    machine.etcd_data = None


@pytest.mark.parametrize("lose", [start_empty, stop_and_erase])
@pytest.mark.parametrize(("members", "lost"), [(1, ["cp1"]), (2, ["cp1"]), (3, ["cp1", "cp2"])])
def test_every_command_says_that_the_data_is_gone(running, members, lost, lose):
    world = running(roles(members, 1))
    for name in lost:
        lose(world.machines[name])
    world.machines["w1"].stop("kubelet")
    gone = f"etcd's data is gone on {', '.join(lost)}"
    findings = status(world)[0]["findings"]
    assert any(finding["message"].startswith(gone) for finding in findings)
    assert all("snapshot-restore" in finding["hint"] for finding in findings)
    for command in (world.plan, world.run, lambda: world.run("upgrade")):
        with pytest.raises(RefusedError, match=rf"(?s){gone}.*snapshot-restore"):
            command()
        assert world.writes() == []


def test_a_minority_without_data_is_no_loss(running):
    world = running(roles(3, 0))
    stop_and_erase(world.machines["cp1"])
    assert "snapshot-restore" not in status(world)[1]
    world.run()


def test_a_snapshot_from_before_the_mark_is_restored_and_marked(running, restore):
    world = running(roles(1, 0))
    world.etcd.keys.clear()
    restore(world, world.state)
    assert world.state.etcd_marked
    assert world.etcd.keys
    assert not world.run().changes
