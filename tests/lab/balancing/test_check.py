"""`check`, and the rollout's use of the same pods."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.balancing.clients import address_of, balanced, holder
from tests.lab.checks import FROM_EVERY_NODE, dropping, failures, leftovers, passes, stopped
from tests.lab.harness import eventually, is_ready, replaced
from tests.lab.workloads import deployed

TUNNEL = "--protocol udp --dport 8472"


def dns_pods(lab):
    return lab.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]


def test_two_checks_at_once_pass_and_leave_nothing(lab):
    unserved = balanced("unserved", externalTrafficPolicy="Local")
    with deployed(lab, unserved, balanced("held")), ThreadPoolExecutor() as pool:
        holders = {holder(lab, address_of(lab, name)) for name in ("held", "unserved")}
        reports = list(pool.map(passes, [lab, lab]))
        assert lab.healthy()
    for passed, skipped in reports:
        assert passed >= {(name, host) for name in FROM_EVERY_NODE for host in lab.addresses}
        assert passed >= {("webhook", "cp1"), ("webhook", "cp2")}
        assert passed >= {("address", host) for host in holders}
        assert {name for name, _ in passed} >= {"dns-server", "endpoint"}
        # The hosts' name server says that it serves no DNS.
        assert {name for name, _ in skipped} == {"dns-outside"}
    assert leftovers(lab) == []


def test_an_interrupted_check_cleans_up_and_a_killed_one_is_swept(lab):
    lab.kill_at("Trying the data path", "check")
    assert leftovers(lab)
    with lab.background("check") as command:
        command.wait_for("Trying the data path")
        assert command.finish(signal.SIGINT) in (0, 1)

    def nothing_is_left():
        assert leftovers(lab) == []
        return True

    eventually(nothing_is_left, 20)


def test_large_packets_that_the_tunnel_drops(lab):
    with dropping(lab, "w2", f"{TUNNEL} --match length --length 1301:65535"):
        found = failures(lab)
    assert re.search(r"1450 bytes are lost, .* of \d+ bytes pass.*MTU", found["packet-size", "w2"])
    assert [host for name, host in found if name == "packet-size"] == ["w2"], found
    assert not {name for name, _ in found} & {"pod-network", "service", "dns"}, found


def test_a_stopped_kube_proxy_and_a_blocked_kubelet_port(lab):
    with stopped(lab, "w1", "kube-proxy"), dropping(lab, "w2", "--protocol tcp --dport 10250"):
        found = failures(lab)
    assert set(found) == {("service", "w1"), ("node-port", "w1"), ("logs", "w2"), ("exec", "w2")}
    assert "kube-proxy is not healthy on w1" in found["service", "w1"]
    assert "blocks TCP port 10250" in found["logs", "w2"]


def test_a_dead_coredns(lab):
    pod = dns_pods(lab)[0]
    host = pod["spec"]["nodeName"]
    processes = " ".join(lab.sh(host, "pgrep -x coredns").split())
    lab.sh(host, f"kill -STOP {processes}")
    try:
        found = failures(lab)
    finally:
        lab.sh(host, f"kill -CONT {processes}", status=None)
        eventually(lambda: all(map(is_ready, dns_pods(lab))))
    assert "does not resolve kubernetes.default" in found["dns-server", host]
    assert {name for name, _ in found} <= {"dns-server", "dns"}, found


def test_a_kube_proxy_that_is_healthy_but_misses_new_services_is_rolled_back(lab):
    before = lab.all_containers()
    with lab.config_restored():
        lab.set("timeouts.data_path", 36)
        lab.set("services.kubeproxy.extra_args.iptables-min-sync-period", "1h")
        lab.set("services.kubeproxy.extra_args.iptables-sync-period", "2h")
        done = lab.lbforge("up", status=1)
    assert re.search("cp1: pods no longer work on it; rolled back .* which is healthy", done.stderr)
    assert "does not reach a new Service" in done.stderr
    assert re.findall(r"(\w+): replacing kube-proxy", done.stderr) == ["cp1"]
    assert lab.all_containers() == before
    assert leftovers(lab) == []
    lab.assert_settled()


@pytest.mark.long
def test_a_blocked_tunnel_is_found_and_does_not_stop_a_rollout(lab):
    before = lab.all_containers()
    with dropping(lab, "cp2", TUNNEL):
        found = failures(lab)
        log = lab.lbforge("restart", "--service=kube-proxy", "--host=cp2").stderr
    assert "blocks UDP port 8472" in found["pod-network", "cp2"]
    assert {host for _, host in found} == {"cp2"}, found
    assert "cp2 is broken already" in log
    assert replaced(before, lab.all_containers()) == {("cp2", "kube-proxy")}


@pytest.mark.long
def test_a_new_tunnel_port_passes_the_gate(lab):
    with lab.reverted():
        lab.set("network.vxlan_port", 4789)
        log = lab.lbforge("up").stderr
        assert log.count(": trying the data path") == len(lab.addresses)
        assert ("pod-network", "w1") in passes(lab)[0]
