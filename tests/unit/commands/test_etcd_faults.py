"""Broken links, a full etcd, new addresses and missed keys, against hosts in memory."""

import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from lbforge.cluster.etcd_links import BrokenLink, broken_links
from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.engine.budget import ROLLOUT
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.client import ApiUnavailableError
from lbforge.kube.nodes import cordon
from lbforge.plan.findings import SERVICE
from lbforge.plan.membership import Move
from lbforge.waiting import DeadlineError
from tests.unit.commands.fake_kube import Client
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)
FLAG = {"kube-api": {"extra_args": {"event-ttl": "2h"}}}
MIB = 1 << 20


def links_where(reaches, patience=5):
    names = dict(zip("abc", "abc", strict=True))
    return broken_links(SimpleNamespace(reaches_peer=reaches), names, names, patience)


def test_a_link_is_named_with_its_direction():
    assert links_where(lambda a, b: a + b != "cb") == [BrokenLink("c", "b", both_ways=False)]
    assert links_where(lambda a, b: {a, b} != {"b", "c"}) == [BrokenLink("b", "c", both_ways=True)]


def test_a_member_that_is_down_has_no_broken_links():
    assert links_where(lambda a, b: b != "c") == []


def test_a_host_that_starves_has_no_broken_links():
    over = threading.Event()
    assert links_where(lambda a, b: a != "c" or over.wait(30), patience=0.05) == []
    over.set()


@pytest.mark.parametrize("later", [False, True], ids=["stops", "has just started"])
def test_a_member_that_restarts_meanwhile_has_no_broken_links(later):
    """At first, it answers its own host alone."""
    asked = set()

    def reaches(a, b):
        is_first = a + b not in asked
        asked.add(a + b)
        return b != "c" or (a == "c" if is_first else later)

    assert links_where(reaches) == []


@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_rollout_is_refused_across_a_broken_link(running, command):
    world = running(roles(3, 0))
    world.etcd.broken = {("cp2", "cp3")}
    with pytest.raises(RefusedError, match="link from cp2 to cp3 is broken"):
        getattr(world, command)(services=FLAG)
    assert world.writes() == []


def test_a_member_that_is_cut_off_is_not_replaced_but_others_are_repaired(running):
    world = running(roles(3, 1))
    world.etcd.broken = {("cp1", "cp2"), ("cp2", "cp1")}
    world.machines["cp2"].probe = lambda p: "no leader" if p in ("etcd", "kube-apiserver") else None
    world.machines["w1"].stop("kubelet")
    with pytest.raises(LbforgeError, match="link between cp1 and cp2") as raised:
        world.run()
    assert (raised.value.exit_code, set(world.hosts_that("start"))) == (1, {"w1"})


def test_a_link_that_breaks_during_a_rollout_stops_it(running):
    world = running(roles(3, 0))
    world.shorten(cluster_ready=0.05)
    world.hook = lambda _, *event: (
        event == ("start", "etcd") and world.etcd.broken.add(("cp2", "cp3"))
    )
    with pytest.raises(LbforgeError, match="link from cp2 to cp3"):
        world.restart("etcd")
    assert len(world.hosts_that("start", "etcd")) == 1


def test_a_host_at_a_broken_link_can_be_taken_out_but_the_third_cannot(running):
    world = running(roles(3, 0))
    world.etcd.broken = {("cp2", "cp3")}
    world.edit({name: role for name, role in roles(3, 0).items() if name != "cp1"})
    with pytest.raises(RefusedError, match="is broken"):
        world.run(yes=True)
    world.edit(roles(2, 0))
    world.run(yes=True)
    assert world.etcd.hosts() == ["cp1", "cp2"]


def quota(size):
    return {"etcd": {"extra_args": {"quota-backend-bytes": str(size)}}}


def test_a_full_etcd_fails_up_until_the_quota_has_room(running):
    world = running(roles(3, 0), services=quota(32 * MIB))
    world.etcd.alarms, world.etcd.size = ["NOSPACE"], 31 * MIB
    world.machines["cp2"].stop("kubelet")
    with pytest.raises(LbforgeError, match="etcd is full"):
        world.run()
    assert world.machines["cp2"].serves("kubelet")
    world.run(services=quota(64 * MIB) | FLAG)
    order = [s for _, action, s in world.events if action in ("start", "lift") and s != "task"]
    assert order == [*["etcd"] * 3, "alarm", *["kube-apiserver"] * 3]


def test_the_alarm_of_an_etcd_that_has_room_is_lifted(running):
    world = running(roles(3, 0))
    world.etcd.alarms = ["NOSPACE"]
    assert [step.action for step in world.run().moves] == [Move.LIFT_ALARM]
    assert world.etcd.alarms == []


def fill(world):
    """From now on, and until the alarm is lifted, no Node can be changed."""

    def refuse(_, action, __):
        if action in ("cordon", "uncordon") and world.etcd.alarms:
            raise ApiUnavailableError("etcdserver: mvcc: database space exceeded")

    world.etcd.alarms, world.etcd.size, world.hook = ["NOSPACE"], 31 * MIB, refuse


@pytest.mark.parametrize("cordoned", ["w1", "cp2"])
@pytest.mark.parametrize("room", ["a larger quota", "less data"])
def test_an_etcd_that_filled_up_during_a_rollout_is_given_room(running, cordoned, room):
    world = running(roles(3, 1), services=quota(32 * MIB))
    world.shorten(cluster_ready=0.05)
    cordon(Client(world.api), cordoned, ROLLOUT)
    fill(world)
    with pytest.raises(LbforgeError, match="etcd is full"):
        world.run()
    if room == "less data":
        world.etcd.size = MIB
    world.run(services=quota(32 * MIB if room == "less data" else 64 * MIB))
    assert (world.etcd.alarms, world.api.cordoned()) == ([], set())


def test_a_repair_does_not_wait_for_a_node_that_a_full_etcd_keeps_unready(running):
    world = running(roles(3, 1), services=quota(32 * MIB))
    world.shorten(node_ready=0.05)
    world.machines["w1"].stop("kube-proxy")
    world.api.set_node("w1", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    fill(world)
    with pytest.raises(LbforgeError, match="etcd is full"):
        world.run()
    assert world.machines["w1"].serves("kube-proxy")


def test_a_quota_below_the_size_of_the_database_is_refused(running):
    world = running(roles(3, 0))
    world.etcd.size = 40 * MIB
    with pytest.raises(RefusedError, match="would be full"):
        world.run(services=quota(32 * MIB))


def renumber(world, *names):
    addresses = {name: f"192.0.2.{100 + number}" for number, name in enumerate(names)}
    world.edit(
        world.hosts | {n: {"role": world.hosts[n], "address": a} for n, a in addresses.items()}
    )


@pytest.mark.parametrize("members", [1, 3])
def test_a_member_is_followed_to_a_new_address_with_its_data(running, members):
    world = running(roles(members, 1))
    before = world.machines["cp1"].etcd_data
    renumber(world, "cp1")
    with pytest.raises(RefusedError, match="only `lbforge up` follows"):
        world.restart("etcd")
    assert [step.action for step in world.run().moves] == [Move.UPDATE_MEMBER]
    assert world.etcd.members[before]["peerURLs"] == ["https://192.0.2.100:2380"]
    assert world.machines["cp1"].etcd_data == before
    assert not world.run().changes


def test_most_members_cannot_move_at_once(running):
    world = running(roles(3, 0))
    renumber(world, "cp1", "cp2")
    with pytest.raises(RefusedError, match="move one in each run"):
        world.run()


def test_another_machine_is_not_taken_for_the_member(running):
    world = running(roles(3, 0))
    renumber(world, "cp3")
    world.reinstall("cp3")
    with pytest.raises(RefusedError, match="cp3 was not found there"):
        world.run()


@pytest.mark.parametrize("name", ["w1", "cp3"])
@pytest.mark.parametrize("kind", ["authorities", None])
def test_a_host_that_returns_with_old_certificates_is_repaired_with_no_rollout(running, name, kind):
    world = running(roles(3, 1))
    world.machines[name].powered = False
    world.edit({other: role for other, role in roles(3, 1).items() if other != name})
    world.run(yes=True)
    if kind:
        rotate(world.config, Request("cert rotate", world, check_ports=False), world, kind)
    world.machines[name].powered = True
    world.edit(roles(3, 1))
    world.run()
    assert world.hosts_that("start", "kube-proxy") == [name]
    assert world.hosts_that("cordon") == []
    assert not world.run().changes


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"unschedulable": True}},
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
    ],
    ids=["cordoned", "NotReady"],
)
def test_a_full_etcd_is_given_room_although_a_members_node_is_out(running, patch):
    world = running(roles(3, 1), services=quota(32 * MIB))
    world.shorten(cluster_ready=0.05, node_ready=0.05)
    world.api.set_node("cp2", patch)
    fill(world)
    with suppress(DeadlineError):  # At its end, `up` waits for every Node.
        world.run(services=quota(64 * MIB))
    assert (len(world.hosts_that("start", "etcd")), world.etcd.alarms) == (3, [])


def test_a_full_etcd_is_not_restarted_while_a_member_is_away(running):
    world = running(roles(3, 1), services=quota(32 * MIB))
    world.machines["cp2"].powered = False
    fill(world)
    with pytest.raises(RefusedError, match="budget is spent"):
        world.run(services=quota(64 * MIB))


def test_the_waves_after_a_larger_quota_are_gated_on_the_data_path(running):
    world = running(roles(3, 1), services=quota(32 * MIB))
    world.shorten(data_path=0)
    fill(world)
    world.data_path.refusal = ApiUnavailableError("etcdserver: mvcc: database space exceeded")
    world.hook = lambda _, action, __: (
        action == "lift" and setattr(world.data_path, "refusal", None)
    )
    breaking = {"kubeproxy": {"extra_args": {"breaks": SERVICE}}}
    with pytest.raises(LbforgeError, match="pods no longer work"):
        world.run(services=quota(64 * MIB) | breaking)
    assert len(world.hosts_that("create", "kube-proxy")) == 1
