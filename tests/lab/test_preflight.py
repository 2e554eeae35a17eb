"""Four bare hosts, each with troubles of its own."""

import pytest

from tests.lab.harness import started_lab


@pytest.fixture
def lab(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--etcd=3", "--workers=0") as lab:
        yield lab


@pytest.mark.spends_lab
def test_preflight_names_every_problem_on_every_host(lab):
    troubles = {
        "cp1": "iptables -A INPUT -p tcp --dport 6443 -j REJECT;"
        "iptables -A INPUT -p udp --dport 8472 -j DROP",
        "etcd1": "gpasswd -d lab docker",
        "etcd2": f"docker run -d --name kubelet --network host {lab.image} httpd -f -p 10250",
        "etcd3": "mkdir -p /var/lib/etcd/member /var/lib/kubelet; chmod 700 /var/lib/etcd;"
        "mount -t tmpfs -o size=1g none /var/lib/kubelet",
    }
    for host, cause in troubles.items():
        lab.sh(host, cause)
    report = "\n".join(lab.json("up", status=3)["error"]["details"])
    assert list(lab.all_containers()) == [("etcd2", "kubelet")]
    for expected in (
        "etcd1: user lab may not use /var/run/docker.sock",
        "etcd2: someone else's container is named kubelet",
        "etcd2: port 10250, which kubelet needs, is in use",
        "etcd2: cannot reach cp1 on TCP port 6443",
        "etcd3: cannot reach cp1 on UDP port 8472",
        "cp1: its firewall (iptables) drops TCP port 6443 from etcd2, etcd3",
        "cp1: its firewall (iptables) drops UDP port 8472 from etcd2, etcd3",
        "etcd3: /var/lib/etcd holds another cluster's etcd data",
        "etcd3: the disk of /var/lib/kubelet has 1.0 GiB free",
    ):
        assert expected in report
    assert lab.sh("cp1", "ls -d /etc/lbforge 2>/dev/null || :") == ""
