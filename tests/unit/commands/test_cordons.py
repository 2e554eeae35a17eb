import signal
import threading

import pytest

from lbforge.cluster.desired.strategy import Strategy
from lbforge.commands.node import drain_host, uncordon_host
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.client import ApiError
from tests.unit.commands.world import NEW
from tests.unit.kube.fake_api import pod
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)
CORDON = {"spec": {"unschedulable": True}}


@pytest.fixture
def world(running):
    world = running(roles(1, 2))
    world.api.pods = [pod("web")]
    return world


def refuse_with(status):
    def refuse(_):
        raise ApiError("not now", status=status)

    return refuse


@pytest.mark.parametrize(
    ("version", "in_file", "flag", "drains", "warns"),
    [
        ("v1.33.9", None, None, False, False),
        ("v1.33.9", True, None, True, False),  # with no node_drain_input, where RKE panics
        ("v1.33.9", True, False, False, False),
        (NEW, None, None, True, False),
        (NEW, False, None, False, True),
        (NEW, False, True, True, False),
    ],
)
def test_who_decides_on_a_drain(world, version, in_file, flag, drains, warns):
    settings = {} if in_file is None else {"upgrade_strategy": {"drain": in_file}}
    world.run("upgrade", Strategy(drain=flag), kubernetes_version=version, **settings)
    assert bool(world.api.evictions) is drains
    assert any("drain is off" in line for line in world.warnings) is warns


def test_a_node_is_cordoned_drained_replaced_and_uncordoned(world):
    world.restart("kubelet", ["w1"], drain=True)
    steps = [action for _, action, subject in world.events if subject in ("", "web", "kubelet")]
    assert [step for step in steps if step != "list"] == [
        *("cordon", "evict", "stop", "rename", "create", "start", "remove", "uncordon")
    ]


def test_a_pod_that_would_block_is_refused_before_anything_stops(world):
    world.api.pods = [pod("bare", None, nodeName="w2")]
    with pytest.raises(RefusedError, match=r"w2: pod ns/bare .*node_drain_input\.force"):
        world.run("upgrade", kubernetes_version=NEW)
    assert world.hosts_that("stop") == []


def test_a_failed_drain_lifts_the_cordon_and_replaces_nothing(world):
    world.api.on_eviction = refuse_with(403)
    with pytest.raises(LbforgeError, match=r"ns/web.*cordon is lifted"):
        world.restart("kubelet", ["w1", "w2"], drain=True)
    assert (world.hosts_that("cordon"), world.hosts_that("stop")) == (["w1"], [])
    assert world.api.cordoned() == set()


def test_ctrl_c_during_a_drain_lifts_the_cordon(world):
    def interrupt(_):
        world.api.on_eviction = refuse_with(429)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        raise ApiError("not now", status=429)

    # Not SIGINT itself: a test runner in the background ignores that.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    world.api.on_eviction = interrupt
    try:
        with pytest.raises(KeyboardInterrupt):
            world.restart("kubelet", ["w1"], drain=True)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (world.hosts_that("cordon"), world.hosts_that("stop")) == (["w1"], [])
    assert world.api.cordoned() == set()


def test_an_administrators_cordon_outlives_a_rollout_and_the_next_run(world):
    world.api.set_node("w1", CORDON)
    world.run(
        "upgrade",
        Strategy(max_unavailable_worker=MaxUnavailable.parse("2")),
        kubernetes_version=NEW,
    )
    world.run()
    with pytest.raises(RefusedError, match="someone else"):
        uncordon_host(world.config, "w1", world, world)
    assert (world.versions("kubelet"), world.api.cordoned()) == ({NEW}, {"w1"})


def test_a_host_drained_for_upkeep_stays_out_and_spends_the_budget(world):
    drain_host(world.config, "w1", world, Strategy(), world)
    world.run()
    assert (world.api.pods, world.api.cordoned()) == ([], {"w1"})
    with pytest.raises(RefusedError, match=r"w1 \(cordoned\) \+ w2"):
        drain_host(world.config, "w2", world, Strategy(), world)
    uncordon_host(world.config, "w1", world, world)
    assert world.api.cordoned() == set()


def test_a_failed_drain_for_upkeep_lifts_the_cordon(world):
    world.api.on_eviction = refuse_with(403)
    with pytest.raises(LbforgeError, match="ns/web"):
        drain_host(world.config, "w1", world, Strategy(), world)
    assert (world.hosts_that("cordon"), world.api.cordoned()) == (["w1"], set())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda host: setattr(host, "powered", False), "cp2: no answer"),
        (lambda host: host.stop("kube-apiserver"), "kube-apiserver is exited"),
        (lambda host: host.by_name["etcd"]["State"].update(Status="restarting"), "etcd: no answer"),
    ],
)
def test_a_host_whose_node_only_looks_ready_stays_cordoned(running, fault, words):
    world = running()
    world.shorten(process_ready=0.1)
    drain_host(world.config, "cp2", world, Strategy(), world)
    fault(world.machines["cp2"])
    with pytest.raises(LbforgeError, match=words) as failure:
        uncordon_host(world.config, "cp2", world, world)
    assert (failure.value.exit_code, world.api.cordoned()) == (1, {"cp2"})


def test_a_node_that_is_not_ready_stays_cordoned_with_a_plugin_of_the_users(running):
    world = running(roles(1, 2), network={"plugin": "none"})
    world.shorten(node_ready=0.05)
    drain_host(world.config, "w1", world, Strategy(), world)
    world.api.nodes["w1"]["status"]["conditions"][0]["status"] = "False"
    with pytest.raises(LbforgeError, match="NotReady"):
        uncordon_host(world.config, "w1", world, world)
    assert world.api.cordoned() == {"w1"}
