"""Rollouts wait for a new pod on each host to work."""

import pytest

from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError
from lbforge.plan.findings import DNS, DNS_SERVER, POD, SERVICE
from tests.unit.plan.clusters import roles

REFUSAL = ApiError("failed calling webhook", status=500)


@pytest.fixture
def world(running):
    world = running()
    world.shorten(data_path=0)
    return world


def breaking(service, check):
    return {service: {"extra_args": {"breaks": check}}}


def once_replaced(world, host, process, then):
    world.hook = lambda *event: event == (host, "create", process) and then()


@pytest.mark.parametrize(
    ("service", "check"), [("kubeproxy", SERVICE), ("kubelet", DNS), ("kubelet", POD)]
)
def test_a_change_that_breaks_pods_is_rolled_back_on_the_first_host(world, service, check):
    before = world.ids()
    with pytest.raises(LbforgeError, match="cp1: pods no longer work on it; rolled back") as raised:
        world.run(services=breaking(service, check))
    assert raised.value.details[0] == f"{check} fails"
    assert f"services.{service}" in raised.value.hint
    assert world.hosts_that("cordon") == ["cp1"]
    assert (world.ids(), world.api.cordoned()) == (before, set())


def test_each_host_is_tried_against_another(world):
    world.restart("kube-proxy")
    (baseline, _), *turns = world.data_path.trials
    assert baseline == [host for (host,), _ in turns] == list(world.hosts)
    assert all(hosts != anchors for hosts, anchors in turns)


def test_no_pod_is_made_for_what_cannot_affect_pods(world):
    world.run()
    world.restart("kube-scheduler")
    world.restart("lbforge-agent")
    assert world.data_path.trials == []


def test_what_was_broken_before_stops_nothing_but_the_rest_still_counts(world):
    world.data_path.faults = {(DNS, host): "no name resolves" for host in world.hosts}
    world.restart("kubelet")
    assert world.hosts_that("create", "kubelet") == list(world.hosts)
    assert "cp1 is broken already, which stops nothing: no name resolves" in world.warnings
    with pytest.raises(LbforgeError, match="cp1: pods no longer work"):
        world.run(services=breaking("kubeproxy", SERVICE))


def test_services_that_fail_only_for_a_moment_are_still_required(world, monkeypatch):
    path, trial = world.data_path, world.data_path.trial
    path.faults = {(SERVICE, host): "the Service got no endpoints" for host in world.hosts}

    def then_a_leader_is_elected(*arguments):
        findings, path.faults = trial(*arguments), {}
        return findings

    monkeypatch.setattr(path, "trial", then_a_leader_is_elected)
    with pytest.raises(LbforgeError, match="cp1: pods no longer work"):
        world.run(services=breaking("kubeproxy", SERVICE))
    assert not [warning for warning in world.warnings if "broken already" in warning]


def test_a_rollout_goes_on_where_no_pod_could_be_made_before_it(world):
    world.data_path.refusal = REFUSAL
    world.restart("kubelet")
    assert world.hosts_that("create", "kubelet") == list(world.hosts)
    assert len(world.data_path.trials) == 1
    assert any("without trying the data path: failed calling" in w for w in world.warnings)


def test_pods_that_are_refused_only_after_the_change_roll_it_back(world):
    once_replaced(world, "cp1", "kubelet", lambda: setattr(world.data_path, "refusal", REFUSAL))
    with pytest.raises(LbforgeError, match="cp1: pods no longer work on it; rolled back"):
        world.restart("kubelet")


def test_a_host_is_not_blamed_for_others_on_which_no_pod_starts(world):
    others = {(POD, host): "no pod starts" for host in world.hosts if host != "w1"}
    once_replaced(world, "w1", "kubelet", lambda: world.data_path.faults.update(others))
    world.restart("kubelet", ["w1"])
    assert world.hosts_that("create", "kubelet") == ["w1"]


def test_a_host_is_not_blamed_for_one_that_it_never_reached(running):
    world = running(roles(1, 5))
    world.shorten(data_path=0)
    world.data_path.cut = {frozenset({"w5", h}) for h in world.hosts if h != "cp1"}
    world.restart("kube-proxy", ["w3", "w4", "w5"])
    assert world.data_path.trials[-1] == (["w5"], ["cp1", "w1", "w2"])


@pytest.mark.parametrize(("broken", "first"), [(["cp1"], "w1"), (["cp1", "w1"], "w2")])
def test_a_sound_worker_tries_a_change_alone_whatever_the_budget(running, broken, first):
    world = running(roles(1, 4))
    world.shorten(data_path=0)
    world.data_path.faults = {(SERVICE, host): "no answer" for host in broken}
    with pytest.raises(LbforgeError, match=f"^{first}: pods no longer work on it; rolled back"):
        world.run(
            services=breaking("kubeproxy", SERVICE), upgrade_strategy={"max_unavailable_worker": 3}
        )
    assert world.hosts_that("cordon") == ["cp1", first]


def test_a_restart_blames_no_setting(world):
    fault = {(SERVICE, "w1"): "no answer"}
    once_replaced(world, "w1", "kubelet", lambda: world.data_path.faults.update(fault))
    with pytest.raises(LbforgeError, match="w1: pods no longer work") as raised:
        world.restart("kubelet", ["w1"])
    assert raised.value.hint.startswith("`lbforge check` shows")


@pytest.mark.parametrize("drain", [True, False])
def test_only_a_drain_excuses_dns_that_has_no_server_left(world, drain):
    gone = {(DNS, "w1"): "no answer", (DNS_SERVER, None): "no ready pod"}
    once_replaced(world, "w1", "kubelet", lambda: world.data_path.faults.update(gone))
    if drain:
        assert world.restart("kubelet", ["w1"], drain=True).changes
    else:
        with pytest.raises(LbforgeError, match="w1: pods no longer work"):
            world.restart("kubelet", ["w1"])


@pytest.mark.parametrize("room", ["110", "1"])
def test_a_full_node_passes_unless_the_change_took_its_room(world, room):
    def fill():
        world.data_path.full.add("w1")
        world.api.set_node("w1", {"status": {"allocatable": {"pods": room}}})

    world.api.set_node("w1", {"status": {"allocatable": {"pods": "110"}}})
    once_replaced(world, "w1", "kubelet", fill)
    if room == "110":
        world.restart("kubelet", ["w1"])
        assert "w1 has no room for a pod, so none was tried on it" in world.warnings
    else:
        with pytest.raises(LbforgeError, match="w1: pods no longer work"):
            world.restart("kubelet", ["w1"])


def test_a_host_with_a_new_tunnel_is_tried_only_against_those_that_have_it_too(world):
    world.run(network={"vxlan_port": 4789})
    _, first, *later = world.data_path.trials
    order = [host for (host,), _ in (first, *later)]
    assert first == (["cp1"], ["cp1"])
    assert sorted(order) == sorted(world.hosts)
    assert all(order.index(anchor) < order.index(host) for (host,), (anchor,) in later)


def test_another_run_takes_no_more_hosts_into_a_tunnel_that_is_blocked(world):
    def block_whoever_has_moved(*event):
        if event[1:] == ("create", "lbforge-agent") and event[0] != "cp1":
            world.data_path.cut = {frozenset({event[0], host}) for host in world.hosts}

    before, world.hook = world.ids(), block_whoever_has_moved
    for _ in range(2):
        world.data_path.cut = set()
        with pytest.raises(LbforgeError, match="pods no longer work on it; rolled back") as raised:
            world.run(network={"vxlan_port": 4789})
        assert "are cut off from the others" in raised.value.details[1]
        assert {host for host, *_ in world.ids() - before} == {"cp1"}


def test_flags_that_fail_only_once_they_lead_name_the_hosts_that_keep_them(world):
    fault = {(SERVICE, "cp3"): "no endpoints"}
    once_replaced(
        world, "cp3", "kube-controller-manager", lambda: world.data_path.faults.update(fault)
    )
    with pytest.raises(LbforgeError, match="cp3: pods no longer work") as raised:
        world.run(services=breaking("kube-controller", SERVICE))
    assert "the new flags stay on cp1, cp2, which may lead" in raised.value.details[1]
