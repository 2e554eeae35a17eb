"""A rollout that cannot begin, or cannot go on, neither holds up a repair nor misleads one."""

import json
from contextlib import suppress
from functools import partial

import pytest

from lbforge.balancer.haproxy import HEALTH_PORT, READY_PATH
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.errors import HostError
from lbforge.kube.client import ApiError, ApiUnavailableError
from lbforge.services.process import Probe
from tests.unit.commands.fake_kube import BACKENDS
from tests.unit.commands.test_access import revoke
from tests.unit.commands.world import NEW, OLD
from tests.unit.plan.clusters import roles

CHANGE = {"kubelet": {"extra_args": {"max-pods": "50"}}}


def test_a_stopped_process_is_started_although_the_budget_is_spent(running):
    world = running(roles(1, 3))
    world.machines["w1"].powered = False
    world.machines["w2"].stop("kube-proxy")
    for command in (world.plan, world.run):
        with pytest.raises(LbforgeError, match="budget is spent") as failure:
            command(services=CHANGE)
        assert failure.value.exit_code == 1
    assert world.machines["w2"].serves("kube-proxy")
    with pytest.raises(RefusedError, match="budget is spent"):
        world.plan()


def test_hosts_whose_balancers_lead_nowhere_are_rescued_although_they_spend_the_budget(running):
    world, nowhere = running(roles(1, 2)), (b"nowhere", 0o600)
    clients = world.clients

    def with_dead_ends(*arguments):
        made = clients(*arguments)
        usual = made.ailment

        def ailment(host, probe):
            is_through = probe == Probe(HEALTH_PORT, READY_PATH)
            is_dead_end = is_through and world.machines[host.name].files[BACKENDS] == nowhere
            return "503" if is_dead_end else usual(host, probe)

        made.ailment = ailment
        return made

    world.clients = with_dead_ends
    for name in ("w1", "w2"):
        world.machines[name].files[BACKENDS] = nowhere
        world.api.set_node(name, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    with suppress(LbforgeError):
        world.run(services=CHANGE)
    assert nowhere not in [machine.files[BACKENDS] for machine in world.machines.values()]


def test_nothing_overtakes_the_api_server_of_a_host_that_is_lost_during_the_upgrade(running):
    world = running(roles(3, 1))
    del world.machines["w1"].by_name["kube-proxy"]

    def lose_cp3(host, action, subject):
        if (host, action, subject) == ("cp2", "remove", "kube-apiserver"):
            world.machines["cp3"].powered = False

    world.hook = lose_cp3
    with pytest.raises(LbforgeError, match="cp3"):
        world.run("upgrade", kubernetes_version=NEW)
    assert (world.versions("kube-apiserver"), world.versions("kube-proxy")) == ({OLD, NEW}, {OLD})


def test_one_run_brings_back_the_api_and_a_node_that_was_deleted(running):
    world = running(roles(1, 1))
    world.machines["cp1"].stop("kube-apiserver")
    del world.api.nodes["w1"]
    world.run()
    assert world.api.nodes.keys() == {"cp1", "w1"}


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (partial(ApiError, status=500), 'failed calling webhook "gone.example.com"'),
        (partial(ApiError, status=422), "ValidatingAdmissionPolicy 'no' with binding 'no' denied"),
        (ApiUnavailableError, "etcdserver: mvcc: database space exceeded"),
    ],
)
def test_a_stopped_kubelet_is_started_although_the_api_takes_no_write(running, kind, message):
    def refuse(*_):
        raise kind(message)

    world = running(roles(1, 1))
    world.machines["w1"].stop("kubelet")
    world.api.apply = world.api.patch = world.api.create = world.api.delete = refuse
    with pytest.raises(LbforgeError, match=message):
        world.run()
    assert world.machines["w1"].serves("kubelet")


@pytest.mark.parametrize(
    ("hosts", "settings"),
    [
        (roles(3, 3), {}),
        (roles(4, 2), {}),
        (roles(3, 1), {}),
        (roles(2, 2), {}),
        (roles(3, 2), {"services": CHANGE}),
        (roles(3, 2), {"load_balancer": {"pools": [{"name": "a", "addresses": ["10.9.0.9"]}]}}),
    ],
)
def test_no_other_change_that_waits_on_a_write_holds_up_a_repair(running, hosts, settings):
    def refuse(*_):
        raise ApiError('failed calling webhook "gone.example.com"', status=500)

    world = running(roles(3, 2))
    world.machines["w1"].stop("kubelet")
    world.edit(hosts)
    world.api.apply = world.api.patch = world.api.create = world.api.delete = refuse
    with pytest.raises(LbforgeError, match=r"bring the webhook gone\.example\.com back"):
        world.run(yes=True, **settings)
    assert world.machines["w1"].serves("kubelet")


def test_a_setting_is_corrected_although_a_dead_webhook_guards_the_rights(running):
    def refuse(*_):
        raise ApiError('failed calling webhook "gone.example.com"', status=500)

    world = running(roles(1, 1))
    world.api.apply = refuse
    with pytest.raises(LbforgeError, match=r"bring the webhook gone\.example\.com back"):
        world.run(services=CHANGE)
    assert world.hosts_that("start", "kubelet") == ["cp1", "w1"]


def test_a_webhook_that_hides_whether_a_revocation_has_arrived_holds_up_no_repair(running):
    world = running()
    world.machines["cp3"].powered = False
    revoke(world, "admin")
    world.machines["cp3"].powered = True
    world.machines["w1"].stop("kubelet")
    world.review = lambda *_: (500, json.dumps({"message": 'failed calling webhook "gone"'}))
    with pytest.raises(LbforgeError, match="bring the webhook gone back"):
        world.run()
    assert world.machines["w1"].serves("kubelet")


def take_the_proxys_port(machine):
    del machine.by_name["kube-proxy"]
    machine.facts = {"listening": frozenset({("tcp", 10256)})}


def lose_a_module(machine):
    machine.stop("lbforge-agent")
    machine.facts = {"missing_modules": frozenset({"vxlan"})}


def age_docker(machine):
    machine.newest_api = "1.40"


@pytest.mark.parametrize(
    ("spoil", "said"),
    [(take_the_proxys_port, "port 10256"), (lose_a_module, "vxlan"), (age_docker, "too old")],
)
@pytest.mark.parametrize(("servers", "unfit"), [(1, "w2"), (3, "cp1"), (1, "cp1")])
def test_an_unfit_node_is_left_alone_and_holds_up_no_repair(running, spoil, said, servers, unfit):
    world = running(roles(servers, 2))
    world.machines[unfit].info |= {"ServerVersion": "19.03"}
    spoil(world.machines[unfit])
    world.machines["w1"].stop("kubelet")
    state = world.state
    for status in (1, 3):
        for command in (world.plan, world.run):
            with pytest.raises(LbforgeError, match=f"{unfit}: .*{said}") as failure:
                command()
            assert failure.value.exit_code == status
            assert not [event for event in world.writes() if event[0] == unfit]
        assert world.machines["w1"].serves("kubelet")
    assert (len(world.etcd.members), world.state.hosts) == (servers, state.hosts)


def fail_at(world, *event):
    def hook(*now):
        if now == event:
            raise HostError(f"{event[0]}: address already in use")

    world.hook = hook


@pytest.mark.parametrize(
    ("host", "process", "action", "subject"),
    [
        ("w2", "lbforge-containerd", "start", "lbforge-containerd"),
        ("cp1", "kube-apiserver", "start", "kube-apiserver"),
        ("cp1", "etcd", "start", "etcd"),
        ("w2", "kubelet", "write", "files"),
    ],
)
def test_a_repair_that_fails_holds_up_no_other_hosts(running, host, process, action, subject):
    world = running(roles(3, 2))
    world.machines[host].stop(process)
    if action == "write":
        world.machines[host].files.clear()
    world.machines["cp2"].stop("kube-apiserver")
    world.machines["w1"].stop("kubelet")
    fail_at(world, host, action, subject)
    with pytest.raises(LbforgeError, match=f"{host}: address already in use") as failure:
        world.run()
    assert failure.value.exit_code == 1
    assert world.machines["cp2"].serves("kube-apiserver")
    assert world.machines["w1"].serves("kubelet")


@pytest.mark.parametrize(("servers", "is_replaced"), [(1, False), (3, True)])
def test_what_may_only_miss_the_api_is_not_replaced_after_a_failure(running, servers, is_replaced):
    world = running(roles(servers, 1))
    world.shorten(process_ready=0.05)
    world.machines["cp1"].stop("kube-apiserver")
    usual = world.machines["w1"].probe
    world.machines["w1"].probe = lambda name: "503" if name == "kube-proxy" else usual(name)
    fail_at(world, "cp1", "start", "kube-apiserver")
    with pytest.raises(LbforgeError, match="cp1: address already in use"):
        world.run()
    assert bool(world.hosts_that("create", "kube-proxy")) is is_replaced


@pytest.mark.parametrize("servers", [3, 2])
def test_a_member_that_does_not_start_holds_up_no_repair_once_etcd_has_a_quorum(running, servers):
    world = running(roles(3, 1))
    world.edit(roles(servers, 1))
    for host, process in (("cp1", "etcd"), ("cp2", "etcd"), ("w1", "kubelet")):
        world.machines[host].stop(process)
    fail_at(world, "cp1", "start", "etcd")
    with pytest.raises(LbforgeError, match="cp1: address already in use"):
        world.run(yes=True)
    assert world.machines["w1"].serves("kubelet")
