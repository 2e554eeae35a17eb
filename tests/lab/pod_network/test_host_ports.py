"""The agent's upkeep of hostPorts, with the real portmap plugin."""

import json
from pathlib import Path

import pytest

from lbforge.agent.network.host_ports import HostPorts
from tests.lab.pod_network.hosts import CNI_PATH, both_back_ends
from tests.unit.agent.namespaces import Namespace

PORT = 8471


@pytest.fixture
def pod(one, made):
    """With what containerd would have cached."""
    one.reconcile()
    pod = made(Namespace())
    pod.address = one.attach(pod, PORT)
    cached = {
        "capabilityArgs": {
            "portMappings": [
                {"HostPort": PORT, "ContainerPort": 8080, "Protocol": "tcp", "HostIP": ""}
            ]
        },
        "result": {"cniVersion": "1.0.0", "ips": [{"address": f"{pod.address}/24"}]},
    }
    (one.directory / f"lbforge-{id(pod)}-eth0").write_text(json.dumps(cached))
    return pod


def mend(host, plugins=CNI_PATH):
    leases = host.directory / "leases" / "lbforge"
    return host.call(HostPorts(["iptables"], Path(plugins), host.directory, leases).reconcile)


@both_back_ends
@pytest.mark.parametrize("flush", ["-F", "-F PREROUTING", "-F; iptables -t nat -X"])
def test_a_flushed_host_port_answers_again(one, switch, pod, flush):
    before = sorted(one.sh("iptables -t nat -S").splitlines())
    one.sh(f"iptables -t nat {flush}")
    assert mend(one).ok
    one.reconcile()
    assert sorted(one.sh("iptables -t nat -S").splitlines()) == before
    assert switch.seen_by(pod, "192.0.2.1", PORT) == "192.0.2.254"


def test_the_rules_of_a_pod_that_is_gone_are_deleted(one, pod):
    (one.directory / "leases" / "lbforge" / pod.address).unlink()
    assert mend(one).ok
    assert str(PORT) not in one.sh("iptables -t nat -S")


def test_a_port_that_cannot_be_restored_is_named(one, pod, tmp_path):
    assert mend(one, tmp_path).ok
    one.sh("iptables -t nat -F")
    health = mend(one, tmp_path)
    assert not health.ok
    assert f"hostPort {PORT}" in health.text
