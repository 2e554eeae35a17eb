"""A whole cluster on one Debian 12 host, with legacy iptables and Docker on another socket."""

import pytest

from tests.lab.harness import eventually, started_lab
from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod, service

pytestmark = pytest.mark.long

SHAPE = ("--control-planes=1", "--workers=0", "--debian-12=cp1")
SOCKET = "/run/engine.sock"
DOCKER = f"docker --host unix://{SOCKET}"
LEGACY = "for p in iptables ip6tables; do update-alternatives --set $p /usr/sbin/$p-legacy; done"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with started_lab(tmp_path_factory.mktemp("debian-12"), *SHAPE) as lab:
        lab.sh("cp1", LEGACY)
        lab.lab("stop", "cp1")
        lab.lab("start", "cp1")
        lab.sh("cp1", f"mv /run/docker.sock {SOCKET}")
        with lab.edited() as cluster:
            cluster["nodes"][0]["docker_socket"] = SOCKET
        lab.lbforge("up")
        yield lab


def test_the_cluster_matches_its_file_on_docker_20_10(lab):
    assert lab.sh("cp1", f"{DOCKER} version --format '{{{{.Server.APIVersion}}}}'") == "1.41"
    assert lab.json("plan", "--check")["changes"] == []


def test_a_pod_reaches_a_service_through_rules_in_the_hosts_own_back_end(lab):
    with deployed(lab, pod(lab, "web", SERVE_HOSTNAME), service("web")):
        fetch = ("exec", "web", "--", "wget", "-T5", "-qO-", "http://web.default.svc.cluster.local")
        eventually(lambda: lab.kubectl(*fetch) == "web")
    legacy, nft = (lab.sh("cp1", f"iptables-{back_end}-save") for back_end in ("legacy", "nft"))
    for chain in (":KUBE-SERVICES", ":LBFORGE-FORWARD"):
        assert (chain in legacy, chain in nft) == (True, False)


def test_a_snapshot_is_saved_and_listed(lab):
    lab.lbforge("etcd", "snapshot-save", "--name=on-debian-12")
    assert "on-debian-12" in lab.lbforge("etcd", "snapshot-list").stdout


@pytest.mark.spends_lab
def test_remove_leaves_no_container_process_or_rule(lab):
    lab.lbforge("remove", "--force")
    assert lab.sh("cp1", f"{DOCKER} ps --all --quiet") == ""
    left = lab.sh("cp1", "ps -eo args; iptables-legacy-save; iptables-nft-save").lower()
    assert [line for line in left.splitlines() if "kube" in line or "lbforge" in line] == []


def test_a_wipe_installs_debian_12_again(tmp_path):
    with started_lab(tmp_path, *SHAPE, "--no-images") as lab:
        lab.lab("wipe", "cp1")
        assert lab.sh("cp1", "getconf GNU_LIBC_VERSION") == "glibc 2.36"
