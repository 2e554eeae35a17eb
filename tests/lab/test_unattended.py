"""A cluster that waits for its cloud's controller, loses power, and is pruned from cron."""

import re
import signal

import pytest
import yaml

from tests.lab.harness import NEW, OLD, eventually, is_ready, started_lab
from tests.lab.workloads import SERVE_HOSTNAME, deployed, manifest, pod, pod_spec, service

pytestmark = pytest.mark.long
AWAITS_CLOUD = "node.cloudprovider.kubernetes.io/uninitialized"
PRUNE = "docker system prune --all --force --volumes"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    versions = (f"--kubernetes-version={version}" for version in (OLD, NEW))
    shape = ("--control-planes=1", "--workers=1", *versions)
    with started_lab(tmp_path_factory.mktemp("unattended"), *shape) as lab:
        toleration = {"key": AWAITS_CLOUD, "operator": "Exists"}
        template = {
            "metadata": {"labels": {"app": "cloud"}},
            "spec": pod_spec(lab, "sleep 1d", tolerations=[toleration]),
        }
        spec = {"selector": {"matchLabels": {"app": "cloud"}}, "template": template}
        controller = manifest("apps/v1", "Deployment", "cloud", spec=spec)
        controller["metadata"]["namespace"] = "kube-system"
        lab.set("addons", yaml.safe_dump(controller))
        lab.set("services.kubelet.extra_args", {"cloud-provider": "external"})
        lab.set("load_balancer.pools", [{"name": "main", "addresses": ["198.18.0.240"]}])
        lab.set("ingress.provider", "traefik")
        lab.lbforge("up")
        lab.kubectl("-n", "kube-system", "rollout", "status", "--timeout=2m", "deployment/cloud")
        lab.nodes_at_first, lab.pods_at_first = lab.nodes(), lab.get("pods", "-A")["items"]
        lab.kubectl("taint", "nodes", "--all", f"{AWAITS_CLOUD}-")
        yield lab


def test_up_finishes_before_the_clouds_controller_has_done_anything(lab):
    for node in lab.nodes_at_first.values():
        assert AWAITS_CLOUD in [taint["key"] for taint in node["spec"]["taints"]]
    ready = {p["metadata"]["name"].partition("-")[0] for p in lab.pods_at_first if is_ready(p)}
    assert ready >= {"coredns", "traefik", "cloud"}


def test_no_pod_gets_anothers_address_after_every_host_has_rebooted(lab):
    def addresses():
        pods = lab.get("pods", "--all-namespaces")["items"]
        return {p["status"].get("podIP"): p["metadata"]["name"] for p in pods}

    def all_are_back():
        for name in names:
            fetch = ("wget", "-T2", "-qO-", f"http://{name}.default.svc.cluster.local")
            answer = lab.kubectl("exec", names[0], "--", *fetch)
            if answer != name:
                pytest.fail(f"the Service {name} led to {answer}")
        return True

    names = [f"web{number}" for number in range(4)]
    objects = [pod(lab, name, SERVE_HOSTNAME, "w1") for name in names] + [*map(service, names)]
    with deployed(lab, *objects):
        before = addresses()
        for verb in ("stop", "start"):
            for host in lab.addresses:
                lab.lab(verb, host)
        eventually(all_are_back, 240)
        eventually(lambda: not addresses().keys() & before.keys(), 60)
    eventually(lab.healthy)


@pytest.mark.spends_lab
def test_the_old_image_comes_back_after_a_killed_upgrade_and_a_prune(lab):
    def scheduler():
        return lab.sh(
            "cp1", "docker inspect --format '{{.State.Status}} {{.Image}}' kube-scheduler"
        )

    before = scheduler()
    lab.set("kubernetes_version", NEW)
    lab.set("upgrade_strategy.drain", False)
    lab.set("services.scheduler.extra_args", {"no-such-flag": "1"})
    with lab.background("upgrade", "--yes") as command:
        command.wait_for("cp1: waiting for kube-apiserver")
        for host in lab.addresses:
            lab.sh(host, PRUNE)
        assert "is locked by" in lab.lbforge("up", status=3).stderr
        command.wait_for("cp1: waiting for kube-scheduler")
        command.finish(signal.SIGKILL)
    lab.sh("cp1", PRUNE)
    assert "lbforge-lock" in lab.containers("cp1")
    said = lab.lbforge("upgrade", "--yes", status=1).stderr
    assert re.search(f"rolled back to the earlier kube-scheduler {OLD}, which is healthy", said), (
        said
    )
    assert scheduler() == before

    lab.set("services.scheduler.extra_args", {})
    with lab.background("upgrade", "--yes") as command:
        command.wait_for("cp1: waiting for kube-scheduler")
        lab.sh("w1", PRUNE)  # It takes the image that w1 has been given for its turn.
        assert command.finish() == 0, command.output
    lab.assert_settled()
