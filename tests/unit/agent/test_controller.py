from types import SimpleNamespace

import pytest

from lbforge.agent.controller import Controller, overall_health
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.metrics import Metrics
from lbforge.agent.queue import MAX_BACKOFF, WorkQueue
from lbforge.errors import LbforgeError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_the_queue_merges_duplicates_and_spaces_out_its_keys():
    queue = WorkQueue(min_interval=2, clock=(clock := Clock()))
    queue.add("late", 9)
    for key in ("a", "b", "a"):
        queue.add(key)
    queue.add("b", 100)
    assert (len(queue), queue.take(), queue.wait_time()) == (3, "a", 2)
    clock.now = 2
    assert (queue.take(), queue.wait_time()) == ("b", 7)
    clock.now = 9
    assert (queue.take(), queue.wait_time()) == ("late", None)


def test_retries_back_off_up_to_a_limit_until_the_key_is_forgotten():
    queue, waits = WorkQueue(clock=(clock := Clock())), []
    for attempt in range(8):
        if attempt == 7:
            queue.forget("a")
        queue.retry("a")
        waits.append(queue.wait_time())
        clock.now += waits[-1]
        queue.take()
    assert waits == [0.25, 0.5, 1, 2, 4, MAX_BACKOFF, MAX_BACKOFF, 0.25]


@pytest.fixture
def rig():
    rig = SimpleNamespace(passes=0, error=None, metrics=Metrics())
    rig.sources = [Informer(None, path, str) for path in ("/a", "/b")]

    def reconcile():
        rig.passes += 1
        if rig.error:
            raise rig.error
        return Health(True, "ok")

    def make(**options):
        controller = Controller("demo", reconcile, rig.sources, rig.metrics, resync=0, **options)
        controller.wake()
        return controller

    rig.make = make
    return rig


def test_nothing_is_done_before_every_cache_has_synced(rig):
    controller = rig.make()
    rig.sources[0].cache = {}
    controller.step()
    assert (rig.passes, controller.health()) == (0, (False, "waiting for /b."))
    rig.sources[1].cache = {}
    controller.step()
    assert (rig.passes, controller.health()) == (1, (True, "ok"))


def test_a_failure_is_reported_counted_and_tried_again(rig):
    controller, rig.error = rig.make(), LbforgeError("it broke", details=["badly"])
    for source in rig.sources:
        source.cache = {}
    controller.step()
    assert overall_health([controller]) == (False, "[-]demo: it broke badly")
    assert 'lbforge_agent_controller_healthy{controller="demo"} 0\n' in rig.metrics.render()
    rig.error = None
    controller.step()
    assert overall_health([controller]) == (True, "ok")
    assert (
        "# TYPE lbforge_agent_reconciles_total counter\n"
        'lbforge_agent_reconciles_total{controller="demo",result="failure"} 1\n'
        'lbforge_agent_reconciles_total{controller="demo",result="success"} 1\n'
    ) in rig.metrics.render()


def test_only_the_leader_acts_and_the_others_are_healthy(rig):
    election = SimpleNamespace(name="x", leads=False, subscribe=lambda _: None)
    election.is_leader = lambda: election.leads
    controller = rig.make(election=election)
    for source in rig.sources:
        source.cache = {}
    for election.leads, passes in ((False, 0), (True, 1), (False, 1)):
        controller.step()
        assert (rig.passes, controller.health().ok) == (passes, True)
