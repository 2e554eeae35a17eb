from contextlib import ExitStack, contextmanager

import pytest

from lbforge.cluster.connection import open_session
from lbforge.cluster.lock import LOCK_LABEL, LOCK_NAME, cluster_lock
from lbforge.cluster.timeouts import Timeouts
from lbforge.errors import LbforgeError, RefusedError
from lbforge.waiting import wait_until
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def world(bare):
    world = bare(roles(3, 1))
    world.shorten(lock_heartbeat=0.005)
    return world


@contextmanager
def locked(world, command="upgrade", force=False):
    with (
        open_session(world.config, world, world) as session,
        cluster_lock(session, command, force=force) as lock,
    ):
        yield lock


def holders(world):
    return [name for name, machine in world.machines.items() if LOCK_NAME in machine.by_name]


def leave_lock(world, *hosts):
    body = {"Image": "", "HostConfig": {}, "Labels": {LOCK_LABEL: "a dead run"}}
    for name in hosts:
        world.machines[name].create_container_from_config(body, LOCK_NAME)


def test_the_second_run_is_told_who_holds_it_and_since_when(world):
    with locked(world) as first, ExitStack() as stack:
        with pytest.raises(RefusedError, match=r"locked by .*@.*`lbforge upgrade`.* since 2"):
            stack.enter_context(locked(world, "up"))
        first.check()
        assert holders(world) == ["cp1", "cp2", "cp3"]
    assert holders(world) == []


def test_it_needs_a_majority_of_the_etcd_hosts_unless_it_is_broken(world):
    world.machines["cp3"].powered = False
    with locked(world):
        assert holders(world) == ["cp1", "cp2"]
    world.machines["cp2"].powered = False
    with (
        pytest.raises(RefusedError, match=r"(?s)2 of the 3.*--break-lock"),
        locked(world, "remove"),
    ):
        pass
    with locked(world, "remove", force=True):
        assert holders(world) == ["cp1"]


@pytest.mark.parametrize("hosts", [["cp1"], ["cp1", "cp2"], ["cp1", "cp2", "cp3"]])
def test_a_dead_holders_lock_expires(world, hosts):
    usual = Timeouts()
    assert usual.lock_trusted + usual.lock_heartbeat < usual.lock_expiry < 30
    world.shorten(lock_expiry=0.05)
    leave_lock(world, *hosts)
    with locked(world):
        labels = [world.machines[n].by_name[LOCK_NAME]["Config"]["Labels"] for n in hosts]
        assert all("`lbforge upgrade`" in found[LOCK_LABEL] for found in labels)


def test_a_holder_that_lost_it_stops_and_leaves_its_successors_alone(world):
    def still_trusted():
        first.check()
        return "it is still trusted"

    with ExitStack() as later:
        with locked(world) as first:
            later.enter_context(locked(world, "remove", force=True))
            with pytest.raises(LbforgeError, match="lost the cluster lock"):
                wait_until(still_trusted, seconds=20, failure="it went on")
        assert holders(world) == ["cp1", "cp2", "cp3"]
