"""Members whose data differs, against hosts in memory."""

import json
from dataclasses import replace

import pytest

from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.hashes import compare
from lbforge.plan.membership import Move
from tests.unit.commands.test_keys import kill_at
from tests.unit.commands.test_restore import restore as restore
from tests.unit.commands.world import Killed
from tests.unit.plan.clusters import roles

pytestmark = pytest.mark.timeout(60)
SERVER = "kube-apiserver"
FATAL = '{"level":"fatal","error":"%s"}'


def member(*moments, damaged=False):
    """It is at the next (revision, compaction) with each request, and stays at the last."""
    coming = list(moments)

    def post(_, body):
        latest, compacted = coming.pop(0) if coming[1:] else coming[0]
        revision = int(json.loads(body)["revision"]) or latest
        if not compacted <= revision <= latest:
            return 400, "out of range"
        value = hash((revision, compacted, damaged))
        answer = {"header": {"revision": str(latest)}, "hash": value}
        return 200, json.dumps(answer | {"compact_revision": str(compacted)})

    return post


@pytest.mark.parametrize(
    ("moments", "compared"),
    [
        ([[(9, 5)], [(10, 5)], [(7, 5)]], "abc"),
        ([[(9, 5), (10, 8)], [(10, 8)], [(10, 8)]], "abc"),
        ([[(9, 5), (12, 11)], [(10, 5), (12, 11)], [(10, 5), (12, 11)]], "abc"),
        ([[(9, 5)], [(9, 5)], [(3, 1)]], "ab"),
    ],
    ids=["lag", "a compaction before the answers", "a compaction between them", "cut off"],
)
def test_lag_and_compaction_do_not_pass_for_corruption(moments, compared):
    found = compare({name: member(*own) for name, own in zip("abc", moments, strict=True)})
    assert (found.differs, found.majority(3)) == (False, set(compared))


def test_a_member_that_lags_is_still_found_out():
    found = compare({"a": member((9, 5)), "b": member((10, 5)), "c": member((7, 5), damaged=True)})
    assert (found.differs, found.majority(3)) == (True, {"a", "b"})


def damage(world, name):
    data = world.machines[name].etcd_data
    world.etcd.hashes[data] = 100 + int(data)
    return data


def set_aside(world):
    return {m.name: m.set_aside for m in world.machines.values() if m.set_aside}


def test_a_corrupt_leader_is_replaced_and_gives_no_snapshot(running):
    world, sources = running(roles(3, 0)), []
    data = damage(world, "cp1")
    world.etcd.alarms = ["CORRUPT"]

    def watch(host, *event):
        if event == ("start", "task") and world.machines[host].has_task("save"):
            sources.append((host, list(world.etcd.alarms)))

    world.hook = watch
    steps = [step.action for step in world.run().moves]
    assert steps == [Move.SET_ASIDE, Move.LIFT_ALARM, Move.REMOVE_MEMBER, Move.ADD_MEMBER]
    assert (set_aside(world), sorted(sources)) == ({"cp1": data}, [("cp2", []), ("cp3", [])])
    assert world.leader != "cp1"
    assert world.etcd.hosts() == ["cp1", "cp2", "cp3"]
    assert world.hosts_that("start", SERVER) == ["cp1"]
    assert not world.run().moves


def test_api_servers_that_read_from_every_member_forget_what_they_read(running):
    hosts = dict.fromkeys(("e1", "e2", "e3"), ("etcd",)) | dict.fromkeys("ab", ("controlplane",))
    world = running(hosts)
    damage(world, "e2")
    world.run()
    restarts = [(host, action) for host, action, subject in world.events if subject == SERVER]
    assert restarts == [("a", "stop"), ("a", "start"), ("b", "stop"), ("b", "start")]


@pytest.mark.parametrize(("members", "damaged"), [(2, ["cp2"]), (3, ["cp1", "cp2"])])
def test_with_no_majority_nothing_changes(running, members, damaged):
    world = running(roles(members, 0))
    for name in damaged:
        damage(world, name)
    world.etcd.alarms = ["CORRUPT"]
    with pytest.raises(RefusedError, match=r"(?s)no majority.*snapshot-restore"):
        world.run()
    assert (world.hosts_that("stop"), world.etcd.alarms) == ([], ["CORRUPT"])


def test_one_against_one_is_no_majority_while_the_third_is_down(running):
    world = running(roles(3, 0))
    damage(world, "cp1")
    world.machines["cp3"].stop("etcd")
    with pytest.raises(RefusedError, match="no majority"):
        world.run()


@pytest.mark.parametrize(
    ("log", "replaced"),
    [
        ("found data inconsistency with peers", {"cp2"}),
        ("found data inconsistency with peers\nready to serve client requests", set()),
        ("no space left on device", set()),
        (FATAL % "member 7f has already been bootstrapped", {"cp2"}),
        (FATAL % "walpb: crc mismatch", {"cp2"}),
        ("panic: cannot use none as id", {"cp2"}),
        ("panic: invalid page type\ngoroutine 1:\ngo.etcd.io/bbolt.(*Cursor).search()", {"cp2"}),
        (FATAL % "failed to open database: invalid database" + "\npanic: it failed", {"cp2"}),
        (FATAL % "failed to open database: read-only file system" + "\npanic: mvcc.", set()),
        (FATAL % "walpb: crc mismatch" + "\n" + FATAL % "address already in use", set()),
        (FATAL % "--election-timeout should be at least 5 times --heartbeat-interval", set()),
    ],
)
def test_a_silent_member_is_replaced_only_on_its_own_word(running, log, replaced):
    world = running(roles(3, 0))
    world.machines["cp2"].stop("etcd")
    world.machines["cp2"].etcd_log = log.encode()
    world.run()
    assert set_aside(world).keys() == replaced


def test_a_crash_before_a_members_last_start_does_not_count(running):
    world = running(roles(3, 0))
    machine = world.machines["cp2"]
    machine.stop("etcd")
    machine.etcd_log, machine.etcd_logged_at = (FATAL % "walpb: crc mismatch").encode(), 1e9
    world.run()
    assert set_aside(world) == {}


def test_a_member_that_is_only_slow_to_hash_is_kept_whatever_its_log_says(running):
    world = running(roles(3, 0))
    machine = world.machines["cp2"]
    ask, machine.etcd_log = machine.ask_etcd, (FATAL % "walpb: crc mismatch").encode()
    machine.ask_etcd = lambda call, body: (503, "{}") if call == "hashkv" else ask(call, body)
    world.run()
    assert set_aside(world) == {}


def test_damage_that_shows_once_up_has_started_the_member_is_mended_in_that_run(running):
    world = running(roles(3, 0))
    machine = world.machines["cp2"]
    data, boots = machine.etcd_data, world.etcd.boots
    machine.stop("etcd")

    def crash_on_its_data(booting, command):
        if booting.etcd_data == data:
            machine.etcd_log = (FATAL % "walpb: crc mismatch").encode()
        return booting.etcd_data != data and boots(booting, command)

    world.etcd.boots = crash_on_its_data
    world.run()
    assert (set_aside(world), world.etcd.hosts()) == ({"cp2": data}, ["cp1", "cp2", "cp3"])


def test_a_founder_that_has_begun_an_empty_cluster_is_replaced(running):
    world = running(roles(3, 0))
    machine = world.machines["cp1"]
    data, ask = machine.etcd_data, machine.ask_etcd
    alone = 200, json.dumps({"members": [world.etcd.members[data]]})
    machine.ask_etcd = lambda call, request: (
        alone if call == "list" and machine.etcd_data == data else ask(call, request)
    )
    world.run()
    assert (set_aside(world), world.etcd.hosts()) == ({"cp1": data}, ["cp1", "cp2", "cp3"])


def test_damaged_data_stays_in_place_without_a_quorum_elsewhere(running):
    world = running(roles(2, 0))
    world.shorten(process_ready=0.05)
    world.machines["cp2"].stop("etcd")
    world.machines["cp2"].logs = lambda *_, **__: (FATAL % "walpb: crc mismatch").encode()
    world.etcd.boots = lambda machine, _: machine.name != "cp2"
    with pytest.raises(LbforgeError, match=r"data on cp2 is damaged.*snapshot-restore"):
        world.run()
    assert set_aside(world) == {}


def test_an_alarm_that_has_outlived_its_cause_is_lifted(running):
    world = running(roles(3, 0))
    world.etcd.alarms = ["CORRUPT"]
    assert [step.action for step in world.run().moves] == [Move.LIFT_ALARM]
    assert (world.etcd.alarms, world.hosts_that("stop")) == ([], [])


def test_nothing_is_restarted_beside_a_corrupt_member(running):
    world = running(roles(3, 0))
    damage(world, "cp3")
    with pytest.raises(RefusedError, match="cp3 is corrupt"):
        world.restart("etcd")


def test_a_corrupt_member_can_be_taken_out_of_the_file(running):
    world = running(roles(3, 0))
    damage(world, "cp3")
    world.etcd.alarms = ["CORRUPT"]
    world.edit(roles(2, 0))
    world.run(yes=True)
    assert (world.etcd.hosts(), world.etcd.alarms) == (["cp1", "cp2"], [])


def run_until_killed(world):
    with pytest.raises(Killed):
        world.run()
    for machine in world.machines.values():
        machine.by_name.pop("lbforge-lock", None)
    world.hook = lambda *_: None


def test_the_next_run_finishes_after_a_kill(running):
    world = running(roles(3, 0))
    data = damage(world, "cp3")
    kill_at(world, ("cp1", "remove", "member"))
    run_until_killed(world)
    world.run()
    assert (set_aside(world), world.etcd.hosts()) == ({"cp3": data}, ["cp1", "cp2", "cp3"])
    assert world.machines["cp3"].serves(SERVER)


def test_a_corrupt_member_is_not_stopped_while_the_quorum_needs_it(running):
    world = running(roles(3, 0))
    damage(world, "cp3")
    world.machines["cp2"].probe = lambda process: "cut off"
    with pytest.raises(RefusedError, match="quorum"):
        world.run()
    assert world.hosts_that("stop") == []


@pytest.mark.parametrize("down", [(), ("cp1", "cp2")], ids=["with a quorum", "with none"])
def test_a_member_that_was_stopped_as_corrupt_is_not_started_again(running, down):
    def kill_before_its_data_is_set_aside(*event):
        if event == ("cp3", "create", "task") and not world.machines["cp3"].serves("etcd"):
            raise Killed

    world = running(roles(3, 0))
    data = damage(world, "cp3")
    world.etcd.alarms = ["CORRUPT"]
    world.hook = kill_before_its_data_is_set_aside
    run_until_killed(world)
    assert set_aside(world) == {}
    with pytest.raises(RefusedError, match="cp3 is corrupt"):
        world.restart("etcd")
    for name in down:
        world.machines[name].stop("etcd")
    world.run()
    assert (set_aside(world), world.etcd.alarms) == ({"cp3": data}, [])
    assert (world.etcd.hosts(), world.state.corrupt_members) == (["cp1", "cp2", "cp3"], ())
    assert not world.run().moves


def test_a_marked_member_is_replaced_when_its_host_is_back(running):
    world = running(roles(3, 0))
    data = damage(world, "cp3")
    kill_at(world, ("cp3", "stop", "etcd"))
    run_until_killed(world)
    world.machines["cp3"].powered = False
    with pytest.raises(LbforgeError, match="skipped cp3"):
        world.run()
    world.machines["cp3"].powered = True
    world.run()
    assert world.machines["cp3"].etcd_data in world.etcd.members.keys() - {data}


def test_caches_are_emptied_after_a_kill_too(running):
    hosts = dict.fromkeys(("e1", "e2", "e3"), ("etcd",)) | dict.fromkeys("ab", ("controlplane",))
    world = running(hosts)
    damage(world, "e2")
    kill_at(world, ("a", "stop", SERVER))
    run_until_killed(world)
    world.run()
    assert world.hosts_that("start", SERVER) == ["a", "b"]


@pytest.mark.parametrize("reachable", [True, False])
def test_the_alarm_stays_while_a_running_member_has_not_been_compared(running, reachable):
    world = running(roles(3, 0))
    world.etcd.alarms, odd = ["CORRUPT"], world.machines["cp3"]
    ask, odd.powered = odd.ask_etcd, reachable
    odd.ask_etcd = lambda call, body: (503, "{}") if call == "hashkv" else ask(call, body)
    with pytest.raises(RefusedError, match="cp3 could not be compared"):
        world.run()
    assert world.etcd.alarms == ["CORRUPT"]
    if reachable:
        odd.stop("etcd")
    else:
        world.edit(roles(2, 0))
    world.run(yes=True)
    assert world.etcd.alarms == []


def test_a_member_that_fails_its_check_against_a_corrupt_one_is_kept(running):
    world = running(roles(5, 0))
    data = damage(world, "cp1")
    world.machines["cp2"].stop("etcd")
    world.machines["cp2"].etcd_log = b"found data inconsistency with peers"
    world.run()
    assert set_aside(world) == {"cp1": data}


def test_a_restored_member_is_no_longer_taken_for_corrupt(running, restore):
    world = running(roles(1, 0))
    restore(world, replace(world.state, corrupt_members=("cp1",)))
    assert world.state.corrupt_members == ()
