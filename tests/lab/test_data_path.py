"""`check` and the rollout's gate under policies, on full nodes and on clusters that are broken."""

import re

import pytest

from tests.lab.checks import FROM_EVERY_NODE, dropping, failures, leftovers, passes
from tests.lab.harness import eventually, started_lab
from tests.lab.workloads import deployed, manifest, pod

pytestmark = pytest.mark.long

KUBELET = "services.kubelet"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Its only CoreDNS pod is on w1."""
    shape = ("--control-planes=1", "--workers=1")
    with started_lab(tmp_path_factory.mktemp("path"), *shape) as lab:
        lab.set("timeouts.data_path", 36)
        lab.lbforge("up")
        yield lab


def gated(log):
    assert "broken already" not in log
    return re.findall(r"(\w+): trying the data path", log)


@pytest.mark.parametrize(
    ("key", "value", "detail"),
    [
        (f"{KUBELET}.extra_args.resolv-conf", "/etc/absent.conf", "/etc/absent.conf"),
        (f"{KUBELET}.cluster_dns_server", "10.43.0.53", "delete service kube-dns"),
        (
            "services.kube-controller.extra_args.endpointslice-updates-batch-period",
            "1h",
            "the Service got no endpoints",
        ),
    ],
)
def test_a_setting_that_leaves_its_process_healthy_is_rolled_back(lab, key, value, detail):
    before = lab.all_containers()
    with lab.config_restored():
        lab.set(key, value)
        error = lab.json("up", status=1)["error"]
    assert error["message"].startswith("cp1: pods no longer work on it; rolled back"), error
    assert detail in error["details"][0]
    assert f"check {'.'.join(key.split('.')[:3])}" in error["hint"]
    assert lab.all_containers() == before
    lab.assert_settled()


def test_a_cluster_that_starts_no_pod_is_repaired(lab):
    with lab.config_restored():
        for host in lab.addresses:
            lab.sh(host, "cp /etc/resolv.conf /etc/pods.conf")
        lab.set(f"{KUBELET}.extra_args.resolv-conf", "/etc/pods.conf")
        assert gated(lab.lbforge("up").stderr) == ["cp1", "w1"]
        for host in lab.addresses:
            lab.sh(host, "rm /etc/pods.conf")
    assert re.findall(r"(\w+) is broken already", lab.lbforge("up").stderr) == ["cp1", "w1"]
    assert ("dns", "w1") in passes(lab)[0]


def test_a_drain_may_take_the_only_dns_pod(lab):
    log = lab.lbforge("restart", "--service=kubelet", "--host=w1", "--drain").stderr
    assert gated(log) == ["w1"]
    lab.assert_settled()


def test_a_quota_and_restricted_pods_are_no_fault(lab):
    hard = {"services.nodeports": "0", "requests.cpu": "8", "limits.memory": "8Gi"}
    quota = manifest("v1", "ResourceQuota", "tight", spec={"hard": hard})
    quota["metadata"]["namespace"], label = "kube-system", "pod-security.kubernetes.io/enforce"
    lab.apply(quota)
    lab.kubectl("label", "namespace", "kube-system", f"{label}=restricted")
    try:
        eventually(lambda: lab.get("quota/tight", "--namespace=kube-system")["status"].get("used"))
        passed, skipped = ({name for name, _ in checks} for checks in passes(lab))
    finally:
        lab.kubectl("label", "namespace", "kube-system", f"{label}-")
        lab.kubectl("delete", "quota/tight", "--namespace=kube-system")
    assert FROM_EVERY_NODE - passed == {"node-port", "host-port"} <= skipped


def test_a_dead_webhook_is_named_and_stops_no_rollout(lab):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "gone.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [rule | {"resources": ["pods"]}],
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
    }
    kind = "ValidatingWebhookConfiguration"
    lab.apply(manifest("admissionregistration.k8s.io/v1", kind, "gone", webhooks=[webhook]))
    try:
        found = failures(lab)
        log = lab.lbforge("restart", "--service=kube-proxy", "--host=w1").stderr
    finally:
        lab.kubectl("delete", f"{kind}/gone")
    assert f"kubectl delete {kind.lower()}/gone" in found["pod", None]
    assert "goes on without trying the data path" in log
    assert leftovers(lab) == []


def test_a_full_node_is_no_fault(lab):
    with lab.reverted():
        lab.set(f"{KUBELET}.extra_args.max-pods", 3)
        assert gated(lab.lbforge("up").stderr) == ["cp1", "w1"]
        with deployed(lab, *(pod(lab, f"filler-{number}", node="w1") for number in (1, 2))):
            passed, skipped = passes(lab)
            log = lab.lbforge("restart", "--service=kube-proxy", "--host=w1").stderr
    assert ("pod", "w1") in skipped
    assert ("service", "cp1") in passed
    assert "w1 has no room for a pod" in log


def test_a_process_gets_as_long_as_the_file_says(lab):
    """With its health port closed, a sound scheduler looks slow to start."""
    closed = "--protocol tcp --dport 10259"
    with lab.config_restored():
        lab.set("timeouts.process_ready", "10s")
        with dropping(lab, "cp1", closed, "REJECT --reject-with tcp-reset"):
            error = lab.json("up", status=1)["error"]
        assert re.search(r"kube-scheduler did not become ready in [123]\d s", error["message"])
        assert "raise timeouts.process_ready" in error["hint"]
    lab.assert_settled()


def test_the_pods_of_a_killed_check_expire(lab):
    lab.kill_at("Trying the data path", "check")
    assert leftovers(lab)
    eventually(lambda: all("webhook" in name for name in leftovers(lab)), 240, 2)
    passes(lab)
    assert leftovers(lab) == []


@pytest.mark.spends_lab
def test_coredns_moves_to_another_address_as_the_gate_advises(lab):
    lab.set(f"{KUBELET}.cluster_dns_server", "10.43.0.53")
    lab.kubectl("delete", "service/kube-dns", "--namespace=kube-system")
    lab.lbforge("up")
    assert passes(lab)[0] >= {("dns", "cp1"), ("dns", "w1")}
