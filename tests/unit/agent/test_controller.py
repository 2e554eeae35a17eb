from types import SimpleNamespace

import pytest

from lbforge.agent.controller import Controller, overall_health
from lbforge.agent.health import Health
from lbforge.agent.informer import Informer
from lbforge.agent.metrics import Metrics
from lbforge.agent.pacer import MAX_BACKOFF, Pacer
from lbforge.errors import LbforgeError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_requests_are_merged_and_passes_spaced_out():
    pacer = Pacer(min_interval=2, clock=(clock := Clock()))
    for delay in (9, 0, 100):
        pacer.request(delay)
    assert pacer.wait_time() == 0
    pacer.await_turn()
    assert pacer.wait_time() is None
    pacer.request()
    assert pacer.wait_time() == 2
    clock.now = 2
    assert pacer.wait_time() == 0


def test_retries_back_off_up_to_a_limit_until_a_pass_succeeds():
    pacer, waits = Pacer(min_interval=0, clock=(clock := Clock())), []
    for attempt in range(8):
        if attempt == 7:
            pacer.rest(60)
        pacer.retry()
        waits.append(pacer.wait_time())
        clock.now += waits[-1]
        pacer.await_turn()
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
