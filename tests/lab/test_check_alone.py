"""`check` and the rollout's gate on a cluster that gives them little to work with."""

import json

import pytest

from tests.lab.checks import failures, passes
from tests.lab.harness import eventually, is_ready, started_lab


@pytest.mark.long
def test_one_host_without_dns_that_always_pulls_images(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=0") as lab:
        lab.set("dns.provider", "none")
        lab.set("services.kube-api.always_pull_images", True)
        lab.lbforge("up")
        passed, skipped = ({name for name, _ in checks} for checks in passes(lab))
        assert skipped == {"pod-network", "packet-size", "dns", "logs", "exec"}
        assert passed >= {"pod", "service", "node-port", "host-port", "api", "kubelet", "webhook"}
        log = lab.lbforge("restart", "--service=kubelet").stderr
        assert "cp1: trying the data path" in log
        assert "broken" not in log


def install_a_plugin_without_host_ports(lab):
    ranges = {host: node["spec"]["podCIDR"] for host, node in lab.nodes().items()}
    for host, own in ranges.items():
        for other in ranges.keys() - {host}:
            lab.sh(host, f"ip route add {ranges[other]} via {lab.addresses[other]}")
        ipam = {"type": "host-local", "subnet": own, "routes": [{"dst": "0.0.0.0/0"}]}
        plugin = {"type": "bridge", "bridge": "own0", "isGateway": True, "ipam": ipam}
        conflist = json.dumps({"cniVersion": "1.0.0", "name": "own", "plugins": [plugin]})
        lab.sh(host, "iptables --insert FORWARD --jump ACCEPT; mkdir -p /etc/cni/net.d")
        lab.sh(host, f"echo '{conflist}' > /etc/cni/net.d/10-own.conflist")


@pytest.mark.long
def test_the_users_own_network_plugin(tmp_path):
    with started_lab(tmp_path, "--control-planes=1", "--workers=1") as lab:
        lab.set("network.plugin", "none")
        lab.lbforge("up")
        assert all("network.plugin is none" in failures(lab)["pod", h] for h in lab.addresses)
        install_a_plugin_without_host_ports(lab)
        eventually(lambda: all(map(is_ready, lab.nodes().values())))
        lab.lbforge("up")
        assert set(failures(lab)) == {("host-port", host) for host in lab.addresses}
        log = lab.lbforge("restart", "--service=kube-proxy", "--host=w1").stderr
        assert "w1: trying the data path" in log
        assert "broken" not in log
