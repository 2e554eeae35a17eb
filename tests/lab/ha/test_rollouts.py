"""Rollouts that meet trouble."""

import io
import itertools
import re
import signal
from pathlib import Path

import pytest

from lbforge.commands.etcd.opening import Source, unpack
from tests.lab.harness import eventually, replaced
from tests.lab.observers import api_client, nodes_out, observing
from tests.lab.workloads import deployed, disruption_budget, manifest, pod, web_deployment

CONTROL_PLANES = ["cp1", "cp2", "cp3"]
WORKERS = ["w1", "w2", "w3"]
RESTART_WORKERS = ("restart", "--service=kubelet", *(f"--host={name}" for name in WORKERS))


def slow_to_drain(lab, node):
    """Objects that keep a drain of the node waiting until the budget among them is deleted."""
    selector = {"kubernetes.io/hostname": node}
    return web_deployment(lab, "held", 1, nodeSelector=selector), disruption_budget("held", 0)


def test_a_bad_flag_rolls_back_on_the_first_host(lab):
    before = lab.all_containers()
    with lab.config_restored(), observing(lab, "w1", api_client(lab)) as api:
        lab.set("services.kube-api.extra_args", {"audit-log-maxag": "7"})
        error = lab.json("upgrade", status=1)["error"]
    assert re.match(
        "cp1: kube-apiserver keeps crashing; rolled back .* which is healthy", error["message"]
    )
    assert any("unknown flag: --audit-log-maxag" in line for line in error["details"])
    assert re.search(r"services.kube-api \(cluster.yml:\d+\)", error["hint"])
    assert lab.all_containers() == before
    api.assert_no_failures()
    lab.assert_settled()


def test_a_pod_that_forbids_a_drain_is_refused_up_front(lab):
    before = lab.all_containers()
    with deployed(lab, pod(lab, "lonely", node="w3")):
        refusal = lab.lbforge(*RESTART_WORKERS, "--drain", status=3).stderr
    assert re.search("w3: pod default/lonely .*node_drain_input.force", refusal)
    assert lab.all_containers() == before


def test_a_blocked_drain_ends_with_the_node_uncordoned(lab):
    before = lab.all_containers()
    arguments = ("restart", "--service=kubelet", "--host=w1", "--drain")
    with deployed(lab, *slow_to_drain(lab, "w1")):
        with lab.config_restored():
            lab.set("upgrade_strategy.node_drain_input.timeout", 3)
            failure = lab.lbforge(*arguments, status=1).stderr
        assert "PodDisruptionBudget default/held allows no eviction" in failure
        assert re.search(r"was not drained in 3 s.*\n.*pod default/held-.* budget held", failure)
        assert lab.cordoned() == set()

        with lab.background(*arguments) as first:
            first.wait_for("draining: pod default/held")
            assert lab.cordoned() == {"w1"}
            second = lab.lbforge("up", status=3).stderr
            assert re.search(r"locked by \S+@\S+ \(`lbforge restart`\) since \d{4}-", second)
            assert first.finish(signal.SIGINT) == 1
            assert "error: interrupted" in first.output
    assert lab.all_containers() == before
    lab.assert_settled()


@pytest.mark.long
def test_a_silent_holders_lock_expires_and_that_holder_stops(lab):
    before = lab.all_containers()
    with (
        deployed(lab, *slow_to_drain(lab, "w1")),
        lab.background("restart", "--service=kubelet", "--host=w1", "--drain") as frozen,
    ):
        frozen.wait_for("draining: pod default/held")
        frozen.process.send_signal(signal.SIGSTOP)
        assert "lifting the cordon of an interrupted run" in lab.lbforge("up").stderr
        lab.kubectl("delete", "poddisruptionbudget/held")
        assert frozen.finish(signal.SIGCONT) == 1
        assert "lost the cluster lock" in frozen.output
    assert lab.all_containers() == before
    lab.assert_settled()


@pytest.mark.long
def test_cordons_spend_the_budget_and_stay_their_owners(lab):
    lab.kubectl("cordon", "w3")
    refusal = lab.lbforge("node", "drain", "w1", status=3).stderr
    assert "worker: w3 (cordoned) + w1 = 2, over the limit of 1" in refusal
    lab.lbforge("node", "drain", "w1", "--max-unavailable=2")
    assert lab.get("pods", "--all-namespaces", "--field-selector=spec.nodeName=w1")["items"] == []

    lab.lbforge(
        "restart", "--service=kube-proxy", "--host=w1", "--host=w3", "--max-unavailable-worker=2"
    )
    assert lab.cordoned() == {"w1", "w3"}
    lab.lbforge("node", "uncordon", "w3", status=3)
    lab.lbforge("node", "uncordon", "w1")
    assert lab.cordoned() == {"w3"}
    lab.kubectl("uncordon", "w3")


@pytest.mark.long
def test_a_dead_worker_spends_one_unit(lab):
    before = lab.all_containers()
    lab.lab("stop", "w3")
    try:
        refusal = lab.lbforge(*RESTART_WORKERS, status=3).stderr
        assert "w3 (unreachable) + w1 = 2, over the limit of 1" in refusal
        with observing(lab, "cp1", nodes_out(lab), interval=0.05) as out:
            assert (
                "skipped w3"
                in lab.lbforge(*RESTART_WORKERS, "--max-unavailable=2", status=1).stderr
            )
        assert max(len(names - {"w3"}) for names in out.results) == 1
    finally:
        lab.lab("start", "w3")
    assert replaced(before, lab.all_containers()) == {("w1", "kubelet"), ("w2", "kubelet")}
    lab.assert_settled()


@pytest.mark.long
def test_a_bystander_that_dies_slows_the_rollout(lab):
    """With a budget of 2, w2 may join w1 at first; once w3 is dead it has to wait for w1."""
    arguments = ("restart", "--service=kubelet", "--drain", "--max-unavailable-worker=2")
    hosts = ("--host=cp1", "--host=w1", "--host=w2")
    gate = web_deployment(
        lab,
        "held",
        1,
        nodeSelector={"kubernetes.io/hostname": "cp1"},
        tolerations=[
            {"key": f"node-role.kubernetes.io/{r}", "operator": "Exists"}
            for r in ("etcd", "controlplane")
        ],
    )
    with deployed(lab, gate, disruption_budget("held", 0)):
        try:
            with (
                lab.background(*arguments, *hosts) as command,
                observing(lab, "cp2", nodes_out(lab), interval=0.05) as out,
            ):
                command.wait_for("draining: pod default/held")
                lab.lab("stop", "w3")
                lab.kubectl("delete", "poddisruptionbudget/held")
                assert command.finish() == 1, command.output
        finally:
            lab.lab("start", "w3")
    assert "skipped w3" in command.output
    assert {"w1", "w2"} <= set().union(*out.results)
    assert not any({"w1", "w2"} <= names for names in out.results)
    lab.assert_settled()


@pytest.mark.long
def test_etcd_rolls_under_a_writer_with_the_leader_last(lab):
    call, numbers = api_client(lab), itertools.count()

    def write():
        name = f"written-{next(numbers)}"
        call("/api/v1/namespaces/default/configmaps", "POST", manifest("v1", "ConfigMap", name))
        return name

    leader = next(m["host"] for m in lab.json("status")["etcd"]["members"] if m["leader"])
    with lab.reverted():
        lab.set("services.etcd.extra_args", {"snapshot-count": "20000"})
        with observing(lab, "w1", write) as writer:
            log = lab.lbforge("upgrade", "--max-unavailable=3").stderr
        lab.assert_settled()

    steps = re.findall(r"(cp\d): (replacing etcd|etcd ready)", log)
    assert [step for _, step in steps] == ["replacing etcd", "etcd ready"] * 3
    assert steps[-1][0] == leader
    assert "so that etcd keeps its quorum" in log
    assert set(writer.results) <= {
        item["metadata"]["name"] for item in lab.get("configmaps")["items"]
    }
    host, path = re.search(r"etcd snapshot: (\w+):(\S+)", log).groups()
    assert lab.sh(host, f"stat -c %a {path}") == "600"
    with Path(f"/proc/{lab.pid(host)}/root{path}").open("rb") as file:
        assert unpack(Source(path), file, io.BytesIO()).state is not None


def test_up_repairs_a_cluster_with_every_api_server_down(lab):
    lab.sh("cp1", "docker kill kube-apiserver")
    lab.sh("cp2", "docker rm -f kube-apiserver")
    lab.sh("cp3", "rm /etc/lbforge/kube-apiserver/*/server.key; docker restart -t0 kube-apiserver")
    assert "the API cannot be read" in lab.lbforge("status", status=1).stdout
    lab.lbforge("up")
    lab.assert_settled()


KILL_POINTS = [
    ("etcd", "cp2: replacing etcd"),
    ("kube-api", "cp2: waiting for kube-apiserver"),
    ("kube-controller", "cp2: replacing kube-controller-manager"),
    ("scheduler", "== Taking an etcd snapshot"),
    ("kubelet", "cp2: cordoned"),
    ("kubelet", "w1: replacing kubelet"),
]


@pytest.mark.parametrize(("service", "moment"), KILL_POINTS)
@pytest.mark.long
def test_a_killed_rollout_is_finished_by_the_same_command(lab, service, moment):
    with lab.reverted():
        lab.set(f"services.{service}.extra_env", [f"KILLED_AT={moment}"])
        with observing(lab, "w2", nodes_out(lab)) as out:
            lab.kill_at(moment, "upgrade")
            lab.lbforge("upgrade")
        assert max(map(len, out.results)) <= 1
        lab.assert_settled()


def test_a_killed_restart_of_the_balancers_is_finished(lab):
    lab.kill_at("cp2: replacing lbforge-haproxy", "restart", "--service=haproxy", "--service=agent")
    lab.lbforge("up")
    lab.assert_settled()


def test_restarting_the_balancers_drops_no_request(lab):
    with observing(lab, "w1", api_client(lab), interval=0.02) as api:
        lab.lbforge("restart", "--service=haproxy", "--host=w1")
    api.assert_no_failures()


@pytest.mark.long
def test_a_rollout_survives_losing_its_ssh_connections(lab):
    with lab.reverted():
        lab.set("services.kubeproxy.extra_env", ["DROPPED=yes"])
        with lab.background("upgrade") as command:
            command.wait_for("w1: replacing kube-proxy")
            for host in (*CONTROL_PLANES, *WORKERS):
                lab.sh(
                    host,
                    "for p in $(pgrep -P $(cat /run/sshd.pid)); do kill -9 $(pgrep -P $p) $p; done",
                    status=None,
                )
            assert command.finish() in (0, 1)
            assert "Traceback" not in command.output
        lab.lbforge("upgrade")
        lab.assert_settled()


def test_the_whole_cluster_comes_back_from_a_power_cut(lab):
    before = lab.all_containers()
    lab.lab("stop", *CONTROL_PLANES, *WORKERS)
    lab.lab("start", *CONTROL_PLANES, *WORKERS)
    eventually(lab.healthy, 300)
    assert lab.all_containers() == before
