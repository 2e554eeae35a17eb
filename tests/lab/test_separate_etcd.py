"""Three etcd hosts and one control-plane host, with direct routes, on the oldest Kubernetes."""

import re

import pytest

from tests.lab.harness import eventually, started_lab
from tests.lab.workloads import SERVE_HOSTNAME, deployed, pod, service


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    shape = ("--control-planes=1", "--etcd=3", "--workers=0", "--kubernetes-version=v1.32.3")
    with started_lab(tmp_path_factory.mktemp("etcd"), *shape) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    lab.set("network.backend", "direct")
    lab.lbforge("up")
    return lab


@pytest.mark.long
def test_preflight_names_every_problem_on_every_host(lab):
    troubles = {
        "cp1": (
            "iptables -A INPUT -p tcp --dport 6443 -j REJECT;"
            "iptables -A INPUT -p udp --dport 8472 -j DROP",
            "iptables -F INPUT",
        ),
        "etcd1": ("gpasswd -d lab docker", "gpasswd -a lab docker"),
        "etcd2": (
            f"docker run -d --name kubelet --network host {lab.image} httpd -f -p 10250",
            "docker rm -f kubelet",
        ),
        "etcd3": (
            "mkdir -p /var/lib/etcd/member /var/lib/kubelet; chmod 700 /var/lib/etcd;"
            "mount -t tmpfs -o size=1g none /var/lib/kubelet",
            "rm -r /var/lib/etcd; umount /var/lib/kubelet",
        ),
    }
    for host, (cause, _) in troubles.items():
        lab.sh(host, cause)
    try:
        report = "\n".join(lab.json("up", status=3)["error"]["details"])
        assert list(lab.all_containers()) == [("etcd2", "kubelet")]
    finally:
        for host, (_, cure) in troubles.items():
            lab.sh(host, cure)
    for expected in (
        "etcd1: user lab may not use /var/run/docker.sock",
        "etcd2: someone else's container is named kubelet",
        "etcd2: port 10250, which kubelet needs, is in use",
        "etcd2: cannot reach cp1 on TCP port 6443",
        "etcd3: cannot reach cp1 on UDP port 8472",
        "etcd3: /var/lib/etcd holds another cluster's etcd data",
        "etcd3: the disk of /var/lib/kubelet has 1.0 GiB free",
    ):
        assert expected in report
    assert lab.sh("cp1", "ls -d /etc/lbforge 2>/dev/null || :") == ""


@pytest.mark.long
def test_separate_etcd_hosts_come_up(cluster):
    status = cluster.json("status")
    assert [(m["host"], m["healthy"]) for m in status["etcd"]["members"]] == [
        (f"etcd{n}", True) for n in (1, 2, 3)
    ]
    assert "etcd" not in cluster.containers("cp1")
    assert "kube-apiserver" not in cluster.containers("etcd1")
    assert [t["effect"] for t in cluster.nodes()["etcd1"]["spec"]["taints"]] == ["NoExecute"]
    cluster.assert_settled()


@pytest.mark.long
def test_direct_routes_carry_pod_traffic(cluster):
    server, client = (
        pod(cluster, "server", SERVE_HOSTNAME, "cp1"),
        pod(cluster, "client", node="etcd1"),
    )
    with deployed(cluster, server, service("server"), client):
        fetch = ("exec", "client", "--", "wget", "-T5", "-qO-", "http://server")
        assert eventually(lambda: cluster.kubectl(*fetch)) == "server"
    assert cluster.sh("etcd1", "ip link show type vxlan") == ""


@pytest.mark.long
def test_an_etcd_host_is_not_dropped_without_consent(cluster):
    with cluster.config_restored():
        with cluster.edited() as document:
            document["nodes"] = [n for n in document["nodes"] if n["hostname_override"] != "etcd3"]
        assert "remove etcd3 (etcd)" in cluster.lbforge("up", status=3).stderr
        assert "etcd3 is no longer in the file" in cluster.lbforge("upgrade", status=3).stderr


@pytest.mark.long
def test_remove_keeps_the_state_until_every_host_is_clean(cluster):
    cluster.lab("stop", "etcd2", "etcd3")
    assert "--break-lock" in cluster.lbforge("remove", "--force", status=3).stderr
    failure = cluster.lbforge("remove", "--force", "--break-lock", status=1).stderr
    assert re.search("not removed from etcd2, etcd3; the state file is kept", failure)
    assert cluster.containers("cp1") == {}
    assert "partly removed" in cluster.lbforge("up", status=3).stderr

    cluster.lab("start", "etcd2", "etcd3")
    assert cluster.json("remove", "--force")["removed"] == ["etcd2", "etcd3"]
    assert cluster.all_containers() == {}
    assert not cluster.state.exists()
