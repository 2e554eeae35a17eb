"""One host whose kubelet lacks cAdvisor's flag, as from 1.37 on, and whose firewall changes."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from tests.lab.harness import eventually, started_lab
from tests.lab.workloads import SERVE_HOSTNAME, deployed, manifest, names_its_pods, pod, service

pytestmark = pytest.mark.long
# The lab has no build of 1.37, so this lbforge gives an older kubelet only the flags that it has.
AS_FOR_1_37 = """
import runpy
from lbforge.services import kubelet
newest = kubelet.traits_of("v1.37.0")
kubelet.traits_of = lambda version: newest
runpy.run_module("lbforge", run_name="__main__")
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with started_lab(tmp_path_factory.mktemp("upkeep"), "--control-planes=1", "--workers=0") as lab:
        lab.lbforge("up")
        yield lab


@contextmanager
def without_cadvisors_flag(lab):
    with patch("tests.lab.harness.LBFORGE", [sys.executable, "-c", AS_FOR_1_37]):
        lab.lbforge("up", "--yes")
        yield
    lab.lbforge("up", "--yes")


def writer(lab, name):
    volumes = [
        {"name": "secret", "secret": {"secretName": "word"}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
        {"name": "data", "hostPath": {"path": f"/srv/{name}", "type": "DirectoryOrCreate"}},
    ]
    mounts = [
        {"name": "secret", "mountPath": "/word", "subPath": "word"},
        {"name": "memory", "mountPath": "/memory"},
        {"name": "data", "mountPath": "/data", "mountPropagation": "Bidirectional"},
        {"name": "data", "mountPath": "/part", "subPath": "part"},
    ]
    script = "cp /word /memory/; cp /word /part/; sleep 1d"
    container = {"volumeMounts": mounts, "securityContext": {"privileged": True}}
    return pod(lab, name, script, "cp1", container, volumes=volumes)


def test_a_kubelet_in_its_own_mount_namespace_names_pods_and_harms_no_volume(lab):
    def has_own_namespace():
        return (
            len({*lab.sh("cp1", "readlink /proc/1/ns/mnt /proc/$(pidof kubelet)/ns/mnt").split()})
            > 1
        )

    def assert_unharmed(*names):
        for name in names:
            read = ("exec", name, "--", "cat", "/word", "/memory/word", "/part/word")
            assert eventually(lambda read=read: lab.kubectl(*read)) == "hush" * 3
            assert lab.get("pod", name)["status"]["containerStatuses"][0]["restartCount"] == 0

    secret = manifest("v1", "Secret", "word", stringData={"word": "hush"})
    assert not has_own_namespace()
    with deployed(lab, secret, writer(lab, "before")), without_cadvisors_flag(lab):
        assert has_own_namespace()
        eventually(lambda: names_its_pods(lab, "cp1"))
        lab.sh("cp1", "test ! -L /run/containerd/containerd.sock")
        assert "/run/containerd " not in lab.sh("cp1", "cat /proc/1/mountinfo")

        # As a CSI driver mounts a disk, after the kubelet has started.
        lab.sh("cp1", "mkdir /srv/after; mount -t tmpfs none /srv/after")
        with deployed(lab, writer(lab, "after")):
            assert_unharmed("before", "after")
            assert lab.sh("cp1", "cat /srv/after/part/word") == "hush"
            lab.lbforge("restart", "--service=kubelet", "--yes")
            assert_unharmed("before", "after")
            uids = [lab.get("pod", name)["metadata"]["uid"] for name in ("before", "after")]
            lab.kubectl("delete", "pod", "before")
        for uid in uids:
            tables = "cat /proc/1/mountinfo /proc/$(pidof kubelet)/mountinfo"
            eventually(lambda uid=uid, tables=tables: uid not in lab.sh("cp1", tables))
        assert lab.sh("cp1", "cat /srv/before/part/word /srv/after/part/word") == "hush" * 2
        lab.sh("cp1", "umount /srv/after")


def test_services_return_after_a_flush_in_nftables_mode(lab):
    def serves():
        return lab.sh("cp1", f"curl -sm2 {address}") == "web"

    with deployed(lab, pod(lab, "web", SERVE_HOSTNAME), service("web")), lab.reverted():
        address = lab.get("service", "web")["spec"]["clusterIP"]
        lab.set("services.kubeproxy.extra_args", {"proxy-mode": "nftables"})
        lab.lbforge("up", "--yes")
        eventually(serves)
        for command in ("list table ip kube-proxy", "flush ruleset"):
            lab.sh("cp1", f"docker exec kube-proxy nft {command}")
        eventually(serves, 60)
        eventually(lab.healthy)


@pytest.mark.spends_lab
def test_the_agent_bears_a_kube_proxy_that_has_yet_to_change_its_back_end(lab):
    lab.sh("cp1", "update-alternatives --set iptables /usr/sbin/iptables-legacy")
    assert "rules move to the host's iptables back end" in lab.lbforge("up", "--yes").stderr
    eventually(lambda: ":KUBE-SERVICES" in lab.sh("cp1", "iptables-legacy-save"))
    lab.assert_settled()
