"""What `status` and `version` make of a cluster's traces, and of hosts that do not answer."""

import re
import threading
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from lbforge.cli.reports.status import status_report
from lbforge.cluster.connection import open_session
from lbforge.cluster.lock import LOCK_NAME, cluster_lock
from lbforge.commands.remove import remove_cluster
from lbforge.commands.status.cluster import cluster_status
from lbforge.commands.status.patience import Patience
from lbforge.commands.status.version import cluster_version
from lbforge.config.paths import state_path
from lbforge.errors import LbforgeError
from lbforge.state.store import save_state
from tests.unit.commands.fake_hosts import Ssh
from tests.unit.commands.test_keys import rotated
from tests.unit.commands.test_restore import restore  # noqa: F401
from tests.unit.commands.world import NEW, OLD, Killed
from tests.unit.plan.clusters import roles

# ruff: noqa: F811

pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def world(running):
    return running()


def status(world, silence=20):
    return status_report(cluster_status(world.config, world, world, Patience(silence)))


def hints(world):
    return {finding["message"]: finding["hint"] for finding in status(world)[0]["findings"]}


def unfinished(world):
    timeouts = world.timeouts
    world.shorten(lock_heartbeat=0.01)
    report, text = status(world)
    world.timeouts = timeouts
    assert (report["lock"] is not None) == ("no sign of life" in text)
    assert not report["healthy"]
    assert text.index("Unfinished: ") < text.index("HOST")
    return [(each["operation"], each["command"]) for each in report["unfinished"]]


def kill_at(world, point, command):
    def kill(*event):
        if event == point:
            raise Killed

    world.hook = kill
    with pytest.raises(Killed):
        command()
    world.hook = lambda *_: None


def drop_locks(world):
    for machine in world.machines.values():
        machine.by_name.pop(LOCK_NAME, None)


def test_a_new_cluster_is_healthy_and_is_not_changed(world):
    world.events = []
    report, text = status(world)
    assert (report["findings"], report["unknown"], report["lock"]) == ([], [], None)
    assert text.endswith("The cluster is healthy.")
    assert world.events == [("", "list", "")]


def test_a_version_that_the_file_only_asks_for_is_no_upgrade(world):
    world.settings["kubernetes_version"] = NEW
    assert status(world)[0]["healthy"]


@pytest.mark.parametrize("state_is_stale", [False, True])
def test_an_interrupted_upgrade_shows_in_status_and_in_version(world, state_is_stale):
    path = state_path(world.path)
    before = path.read_bytes()
    kill_at(
        world, ("w2", "rename", "kubelet"), lambda: world.run("upgrade", kubernetes_version=NEW)
    )
    drop_locks(world)
    after = path.read_bytes()
    path.write_bytes(before if state_is_stale else after)
    assert unfinished(world) == [("upgrade", "lbforge upgrade")]
    found = cluster_version(world.config, world, world, Patience(20))
    assert (found.version, found.upgrade.target, [*found.upgrade.pending]) == (OLD, NEW, ["w2"])

    path.write_bytes(after)
    world.run("upgrade")
    world.api.objects["/version"] = {"gitVersion": NEW}
    assert status(world)[0]["problems"] == []
    found = cluster_version(world.config, world, world, Patience(20))
    assert (found.version, found.upgrade) == (NEW, None)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("certificates", ("rotation", "lbforge cert rotate")),
        ("authorities", ("rotation", "lbforge cert rotate --rotate-ca")),
        ("encryption", ("key-rotation", "lbforge encrypt rotate-key")),
    ],
)
def test_an_interrupted_rotation_names_its_command(world, kind, expected):
    kill_at(world, ("cp2", "rename", "kube-apiserver"), lambda: rotated(world, kind))
    assert unfinished(world) == [expected]


def test_an_interrupted_rollout_shows_by_its_cordon_or_by_its_lock(world):
    def change():
        world.run(services={"kubelet": {"extra_args": {"v": "3"}}})

    kill_at(world, ("w2", "cordon", ""), change)
    assert unfinished(world) == [("rollout", "lbforge up")]
    drop_locks(world)
    kill_at(world, ("w2", "uncordon", ""), change)
    drop_locks(world)
    assert "a rollout is half done, on w2" in hints(world)


def test_an_interrupted_restore_comes_before_all_else_and_hides_no_snapshot(world, restore):
    world.restart("kube-scheduler")
    for machine in world.machines.values():
        machine.facts["may_hold_snapshots"] = True
    name = next(world.path.parent.glob("disks/*/var/backups/lbforge/*.zip")).stem
    kill_at(world, ("cp1", "create", "etcd"), lambda: restore(world, name))
    command = f"lbforge etcd snapshot-restore --name {name}"
    assert unfinished(world) == [("restore", command)]
    assert set(hints(world).values()) == {f"run `{command}`"}
    assert status(world)[0]["etcd"]["newest_snapshot"]["name"] == name


def test_an_unfinished_removal_says_so(world):
    world.machines["w2"].powered = False
    with pytest.raises(LbforgeError, match="not removed"):
        remove_cluster(world.config, world, world, cluster_id=None, break_lock=False)
    assert unfinished(world) == [("removal", "lbforge remove")]


def test_a_run_that_is_alive_comes_first_and_is_waited_for_even_in_a_hurry(world):
    world.machines["w1"].stop("kubelet")
    world.shorten(lock_heartbeat=1.5)
    with open_session(world.config, world, world) as session, cluster_lock(session, "upgrade"):
        report, text = status(world, silence=0.5)
    assert (report["lock"]["command"], report["lock"]["alive"]) == ("upgrade", True)
    assert text.startswith(f"Locked by {report['lock']['holder']}, for `lbforge upgrade`, since")
    assert [finding["hint"][:26] for finding in report["findings"]] == [
        "wait for `lbforge upgrade`"
    ]


def test_a_share_of_an_old_lock_on_one_host_is_no_lock(world):
    with open_session(world.config, world, world) as session, cluster_lock(session, "up"):
        share = world.machines["cp3"].by_name[LOCK_NAME]
    world.machines["cp3"].by_name[LOCK_NAME] = share
    report = status(world)[0]
    assert (report["lock"], report["healthy"]) == (None, True)


def test_a_silent_process_is_not_waited_for_nor_blamed_once_a_host_is_down(world):
    world.machines["w2"].powered = False
    released, clients = threading.Event(), world.clients

    def hanging(*arguments):
        made = clients(*arguments)
        probe = made.ailment
        made.ailment = lambda host, p: released.wait() if host.name == "w1" else probe(host, p)
        return made

    world.clients = hanging
    try:
        report = status(world, silence=1)[0]
    finally:
        released.set()
    assert {"subject": "kubelet on w1", "reason": "no answer in time"} in report["unknown"]
    assert {finding["host"] for finding in report["findings"]} == {"w2"}


def test_slow_answers_do_not_make_a_sound_cluster_unhealthy(world):
    clients = world.clients

    def slow(*arguments):
        made = clients(*arguments)
        probe = made.ailment
        made.ailment = lambda host, p: time.sleep(0.5 * (host.name == "cp2")) or probe(host, p)
        return made

    world.clients = slow
    report = status(world, silence=0.01)[0]
    assert (report["findings"], report["unknown"]) == ([], [])


def test_with_every_host_off_it_says_what_is_not_known(world):
    for machine in world.machines.values():
        machine.powered = False
    report, text = status(world)
    assert {"the Nodes", "the add-ons", "the newest snapshot", "the processes on w1"} <= {
        each["subject"] for each in report["unknown"]
    }
    assert "Newest snapshot: not known" in text
    assert "NotReady" not in text
    assert "Next: try `ssh ops@192.0.2.1 docker info`" in text


def test_without_a_quorum_no_hint_names_a_command_that_needs_one(world):
    for name in ("cp2", "cp3"):
        world.machines[name].powered = False
    world.machines["w1"].stop("kubelet")
    findings = status(world)[0]["findings"]
    assert [finding["host"] for finding in findings[:2]] == ["cp2", "cp3"]
    assert "etcd has lost its quorum" in [finding["message"] for finding in findings]
    (hint,) = {finding["hint"] for finding in findings if finding["host"] not in ("cp2", "cp3")}
    assert hint.startswith("bring back cp2, cp3;")


def test_disk_pressure_is_a_problem_of_a_node_that_is_ready(world):
    world.api.nodes["w1"]["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    (problem,) = status(world)[0]["problems"]
    assert problem.startswith("w1: DiskPressure: the kubelet evicts pods for lack of disk space")


def test_a_broken_link_between_healthy_members_is_named(world):
    world.etcd.broken = {("cp2", "cp3")}
    (problem,) = status(world)[0]["problems"]
    assert re.match(r"etcd's link .* cp2 .* cp3 is broken", problem)


def test_a_full_etcd_is_said_plainly(world):
    world.etcd.alarms = ["NOSPACE"]
    ((message, hint),) = hints(world).items()
    assert "refuses all writes" in message
    assert "lbforge etcd defrag" in hint


@pytest.mark.parametrize(("used", "said"), [(700, []), (850, ["warning"]), (960, ["problem"])])
def test_an_etcd_near_its_quota(running, used, said):
    quota = {"etcd": {"extra_args": {"quota-backend-bytes": "100000000"}}}
    world = running(roles(1, 0), services=quota)
    world.etcd.size = used * 100_000
    assert [finding["severity"] for finding in status(world)[0]["findings"]] == said


@pytest.mark.parametrize(("hours", "problems"), [(11, 0), (13, 1)])
def test_an_overdue_snapshot_is_a_problem(world, hours, problems):
    newest = {"file": "old.zip", "created": int(time.time()) - hours * 3600, "size": 1}
    world.machines["cp2"].backups["newest"] = newest
    assert len(status(world)[0]["problems"]) == problems


@pytest.mark.parametrize(("days", "said"), [(31, []), (29, ["warning"]), (6, ["problem"])])
def test_certificates_near_their_end(world, time_machine, days, said):
    time_machine.move_to(world.state.keyring.first_expiry() - timedelta(days=days))
    found = [(each["severity"], each["hint"]) for each in status(world)[0]["findings"]]
    assert found == [(severity, "run `lbforge cert rotate --rotate-ca`") for severity in said]


def test_a_change_of_members_or_a_creation_that_stopped(world):
    state = world.state
    joining = replace(state.hosts["cp3"], etcd_in_transit=True)
    save_state(state_path(world.path), replace(state, hosts=state.hosts | {"cp3": joining}))
    assert unfinished(world) == [("membership", "lbforge up")]
    save_state(state_path(world.path), replace(world.state, stage="started"))
    assert unfinished(world) == [("creation", "lbforge up")]


def test_a_blocked_tunnel_is_found_without_dns(world, monkeypatch):
    blocked = set()
    targets = {f"10.42.{number}.254": name for number, name in enumerate(world.hosts)}
    for address, name in targets.items():
        world.api.set_node(name, {"spec": {"podCIDRs": [address.replace(".254", ".0/24")]}})

    def run(ssh, command, script):
        lines = (
            f"{word} {'no answer' if blocked & {ssh.machine.name, targets[word]} else 'ok'}"
            for word in command
            if word in targets
        )
        return "\n".join(lines)

    monkeypatch.setattr(Ssh, "run", run, raising=False)
    assert status(world)[0]["healthy"]
    blocked.add("w1")
    problems = status(world)[0]["problems"]
    assert "w1: the pod network does not lead to w2, cp1" in problems
    assert all("w1" in problem for problem in problems)
