"""What others do to a cluster: webhooks, finalizers, firewall reloads and prunes."""

import re
import shlex
import signal
from contextlib import contextmanager

import pytest

from tests.lab.harness import eventually
from tests.lab.workloads import SERVE_HOSTNAME, deployed, manifest, names_its_pods, pod, service

ADMISSION = "admissionregistration.k8s.io/v1"
RBAC = {
    "apiGroups": ["rbac.authorization.k8s.io"],
    "apiVersions": ["*"],
    "operations": ["*"],
    "resources": ["*"],
}
HOST_PORT, NODE_PORT = 8471, 30471
TABLES = "for table in filter nat mangle; do iptables -t $table -F; {} done"
FLUSHES = {
    "iptables -F": TABLES.format(""),
    "iptables -X": TABLES.format("iptables -t $table -X;"),
    "nft": "nft flush ruleset",
}


def dead_webhook(rule):
    webhook = {
        "name": "gone.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "rules": [rule],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return [manifest(ADMISSION, "ValidatingWebhookConfiguration", "obstacle", webhooks=[webhook])]


def denying_policy():
    policy = {
        "matchConstraints": {"resourceRules": [RBAC]},
        "validations": [{"expression": "false"}],
    }
    binding = {"policyName": "obstacle", "validationActions": ["Deny"]}
    return [
        manifest(ADMISSION, "ValidatingAdmissionPolicy", "obstacle", spec=policy),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", "obstacle", spec=binding),
    ]


def run_advice(lab, text):
    lab.kubectl(*shlex.split(re.findall(r": kubectl (.*)", text)[-1]))


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(dead_webhook(RBAC), id="webhook"),
        pytest.param(dead_webhook(RBAC | {"apiGroups": ["*"]}), id="all", marks=pytest.mark.long),
        pytest.param(denying_policy(), id="policy", marks=pytest.mark.long),
    ],
)
def test_a_kubelet_is_started_although_the_api_refuses_writes(lab, objects):
    def write(status):
        role = ("role", "trial", "--verb=get", "--resource=pods", "--dry-run=server")
        return lab.kubectl("create", *role, status=status) is not None

    lab.apply(*objects)
    try:
        eventually(lambda: write(status=1))
        lab.sh("w1", "docker stop kubelet")
        error = lab.json("up", status=1)["error"]
        assert lab.sh("w1", "docker inspect --format '{{.State.Status}}' kubelet") == "running"
        run_advice(lab, error["hint"])
        eventually(lambda: write(status=0))
    finally:
        lab.kubectl("delete", "--ignore-not-found", *(f"{o['kind']}/obstacle" for o in objects))
        lab.sh("w1", "docker start kubelet")


def test_a_drain_names_the_finalizer_that_it_waits_for(lab):
    stuck = pod(lab, "stuck", node="cp1")
    stuck["metadata"]["finalizers"] = ["example.com/backup"]
    with deployed(lab, stuck), lab.config_restored():
        lab.set("upgrade_strategy.node_drain_input", {"timeout": 3, "force": True})
        try:
            said = lab.lbforge("node", "drain", "cp1", status=1).stderr
            assert re.search("pod default/stuck .*the finalizer example.com/backup", said), said
            run_advice(lab, said)
            eventually(lambda: not lab.kubectl("get", "pod/stuck", "--ignore-not-found"))
        finally:
            release = '--patch={"metadata":{"finalizers":null}}'
            lab.kubectl("patch", "pod/stuck", "--type=merge", release, status=None)
            lab.lbforge("node", "uncordon", "cp1")


def test_cadvisor_names_pods(lab):
    eventually(lambda: names_its_pods(lab, "w1"), 60)


@contextmanager
def dockers_rules_restored(lab, host):
    """Docker writes its own only when it starts."""
    own = lab.sh(host, r"iptables-save | grep -iE '^(\*|COMMIT|:FORWARD)|docker'")
    try:
        yield
    finally:
        lab.sh(host, "iptables-restore --noflush", input=f"{own}\n")


@pytest.fixture(scope="module")
def web(lab):
    ports = {"ports": [{"containerPort": 8080, "hostPort": HOST_PORT}]}
    with deployed(
        lab, pod(lab, "flushed", SERVE_HOSTNAME, "w1", ports), service("flushed", NODE_PORT)
    ):
        yield


def serves(lab):
    for port in (HOST_PORT, NODE_PORT):
        request = f"exec 3<>/dev/tcp/{lab.addresses['w1']}/{port}; cat >&3; cat <&3"
        command = ("timeout", "2", "bash", "-ec", request)
        assert "flushed" in lab.execute("cp1", *command, input="GET / HTTP/1.0\r\n\r\n").stdout
    lab.sh("w1", "iptables -t nat -C POSTROUTING -j LBFORGE-POSTROUTING")
    return "drop" in lab.sh("w1", "nft list table inet lbforge-guard")


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize(
    "flush",
    ["iptables -F", *(pytest.param(f, marks=pytest.mark.long) for f in ("iptables -X", "nft"))],
)
def test_what_a_firewall_reload_removes_comes_back(lab, flush):
    eventually(lambda: serves(lab))
    with dockers_rules_restored(lab, "w1"):
        lab.sh("w1", FLUSHES[flush])
        eventually(lambda: serves(lab), 60)
    eventually(lab.healthy)


@pytest.mark.long
@pytest.mark.usefixtures("web")
def test_the_rules_come_back_without_the_api(lab):
    eventually(lambda: serves(lab))
    lab.sh("cp1", "docker kill kube-apiserver")
    try:
        with dockers_rules_restored(lab, "w1"):
            lab.sh("w1", FLUSHES["iptables -F"])
            eventually(lambda: serves(lab), 90)
    finally:
        lab.sh("cp1", "docker start kube-apiserver")
    eventually(lab.healthy)


def test_the_lock_and_the_way_back_survive_a_prune(lab):
    inspect = "docker inspect --format '{{.State.Status}} {{.Args}}' kube-scheduler"
    before = lab.sh("cp1", inspect)
    with lab.config_restored():
        lab.set("services.scheduler.extra_args", {"no-such-flag": "1"})
        with lab.background("up", "--yes") as command:
            command.wait_for("waiting for kube-scheduler")
            command.process.send_signal(signal.SIGSTOP)
            try:
                assert "kube-scheduler-previous" in lab.containers("cp1")
                lab.sh("cp1", "docker system prune --force --volumes")
                left = lab.containers("cp1")
            finally:
                command.process.send_signal(signal.SIGCONT)
            assert command.finish() == 1, command.output
    assert "lbforge-lock" in left
    assert "kube-scheduler-previous" not in left
    assert re.search("keeps crashing; rolled back .* which is healthy", command.output), (
        command.output
    )
    assert lab.sh("cp1", inspect) == before
    lab.assert_settled()
