"""The control-plane endpoint, and the agents' hold on the backends, in a whole cluster."""

import json
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from lbforge.balancer.haproxy import API_SERVER_LABEL, servers_in
from lbforge.lab.layout import ENDPOINT_ADDRESS as VIP
from tests.lab.harness import LBFORGE, eventually, replaced, run
from tests.lab.observers import api_client, observing

SERVERS = ("cp1", "cp2", "cp3")
BACKENDS = "/etc/lbforge/lbforge-haproxy/live/backends.cfg"


def holders(lab, address=VIP, among=SERVERS):
    return [host for host in among if lab.sh(host, f"ip -o address show to {address}")]


def the_holder(lab, **where):
    def only():
        found = holders(lab, **where)
        assert len(found) == 1
        return found[0]

    return eventually(only, 60)


def api_answers(lab):
    return lab.kubectl("get", "--raw=/readyz", status=None) == "ok"


def backends(lab, host):
    return set(servers_in(lab.sh(host, f"cat {BACKENDS}")))


def server_url(lab):
    return yaml.safe_load(lab.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]


@contextmanager
def watching(lab, *arguments):
    """A kubectl that does not reconnect. It yields its lines."""
    command = [*LBFORGE, "lab", "exec", f"--dir={lab.directory}", "--", "kubectl", *arguments]
    command += ["get", "--raw=/api/v1/namespaces?watch=true&timeoutSeconds=200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline()
            yield watch.stdout
        finally:
            watch.kill()


def test_clients_of_the_address_go_through_the_holders_haproxy(lab):
    holder = the_holder(lab)
    assert server_url(lab) == f"https://{VIP}:6443"
    expected = {"address": VIP, "owner": "control_plane_endpoint", "holders": [holder]}
    assert lab.json("status")["vips"] == [expected]
    with watching(lab):
        accepted = lab.sh(holder, f"ss -Hntp state established src {VIP}:6443").splitlines()
    assert accepted
    assert all('"haproxy"' in line for line in accepted)
    assert VIP not in json.dumps([node["status"]["addresses"] for node in lab.nodes().values()])
    granted = lab.sh(holder, "docker exec lbforge-keepalived grep CapBnd /proc/1/status")
    assert int(granted.split()[1], 16).bit_count() == 2


def test_an_address_that_is_taken_or_elsewhere_is_refused(lab):
    before = lab.all_containers()
    for address, reason in (
        (lab.info["workstation_address"], "already answers on"),
        ("198.19.0.10", "is on no subnet"),
    ):
        with lab.config_restored():
            lab.set("control_plane_endpoint.host", address)
            assert reason in lab.lbforge("up", status=3).stderr
    assert lab.all_containers() == before


@pytest.mark.parametrize("container", ["lbforge-keepalived", "lbforge-haproxy"])
@pytest.mark.long
def test_the_address_leaves_a_host_whose_container_is_killed(lab, container):
    old = the_holder(lab)
    lab.sh(old, f"docker kill {container}")
    try:
        eventually(lambda: not holders(lab, among=[old]), 30)
        new = the_holder(lab)
        assert api_answers(lab)
    finally:
        lab.sh(old, f"docker start {container}")
    eventually(lab.healthy)
    assert holders(lab) == [new]


@pytest.mark.long
def test_the_address_leaves_a_keepalived_that_gets_sigkill(lab):
    old = the_holder(lab)
    lab.sh(old, "kill -KILL $(pidof keepalived)")
    eventually(lambda: the_holder(lab) != old, 30)
    assert api_answers(lab)
    eventually(lab.healthy)


@pytest.mark.long
def test_status_shows_two_holders_until_the_partition_heals(lab):
    cut_off = the_holder(lab)
    lab.sh(cut_off, "iptables -I OUTPUT -p 112 -j DROP; iptables -I INPUT -p 112 -j DROP")
    try:
        eventually(lambda: len(holders(lab)) == 2, 30)
        report = lab.json("status", status=1)
    finally:
        lab.sh(cut_off, "iptables -D OUTPUT -p 112 -j DROP; iptables -D INPUT -p 112 -j DROP")
    assert len(report["vips"][0]["holders"]) == 2
    the_holder(lab)
    assert api_answers(lab)


@pytest.mark.long
def test_restarting_the_balancers_fails_no_request_and_moves_the_address_once(lab):
    old, before = the_holder(lab), lab.all_containers()
    hosts = [f"--host={host}" for host in SERVERS]
    with observing(lab, None, api_client(lab, VIP, 6443), interval=0.02) as api:
        lab.lbforge("restart", "--service=haproxy", "--service=keepalived", *hosts)
    api.assert_no_failures()
    assert len(replaced(before, lab.all_containers())) == 6
    logs = {host: lab.sh(host, "docker logs lbforge-keepalived 2>&1") for host in SERVERS}
    assert [host for host in SERVERS if "Entering MASTER" in logs[host]] == holders(lab) != [old]


def test_a_worker_cannot_make_itself_a_backend(lab, tmp_path):
    kubelet = tmp_path / "kubelet.json"
    kubelet.write_text(lab.sh("w1", "cat /run/lbforge/files/kubelet/kubeconfig"))
    as_w1 = (f"--kubeconfig={kubelet}", f"--server=https://{VIP}:6443", "label", "node", "w1")
    lab.kubectl(*as_w1, "example.com/its-own=yes")
    claim = f"{API_SERVER_LABEL}={lab.addresses['w1']}"
    refusal = lab.execute(None, "kubectl", *as_w1, claim, status=1).stderr
    lab.kubectl(*as_w1, "example.com/its-own-")
    assert "is not allowed to modify labels" in refusal


@pytest.mark.long
def test_agents_follow_the_nodes_and_report_a_failed_update(lab):
    before, main = lab.all_containers(), "/etc/lbforge/lbforge-haproxy/*/haproxy.cfg"
    lab.sh("w1", f'for file in {main}; do echo nonsense >> "$file"; done')
    try:
        with watching(lab) as events:
            lab.kubectl("label", "node", "cp3", f"{API_SERVER_LABEL}-")
            eventually(lambda: all(backends(lab, host) == {"cp1", "cp2"} for host in SERVERS), 60)
            lab.kubectl("label", "namespace", "default", "--overwrite", "reloaded=yes")
            assert any('"reloaded"' in line for line in events)
            lab.kubectl("label", "namespace", "default", "reloaded-")

        def complaint():
            hosts = lab.json("status", status=None)["hosts"]
            return {h["name"]: " ".join(h["problems"]) for h in hosts if h["problems"]}

        problems = eventually(complaint, 60)
        assert list(problems) == ["w1"]
        assert "unknown keyword 'nonsense'" in problems["w1"]
    finally:
        lab.sh("w1", f"sed -i /nonsense/d {main}")
    eventually(lambda: backends(lab, "w1") == {"cp1", "cp2"}, 60)
    eventually(lab.healthy)
    assert "lbforge_agent_haproxy_reloads_total" in lab.sh("w1", "curl -s 127.0.0.1:6446/metrics")

    assert lab.json("up")["changes"] == [{"object": "Node cp3", "action": "apply"}]
    eventually(lambda: backends(lab, "w1") == set(SERVERS), 60)
    assert lab.all_containers() == before


@pytest.mark.long
def test_up_rescues_a_node_whose_backends_lead_nowhere(lab):
    nowhere = lab.info["free_addresses"][0]
    lab.sh(
        "w1",
        f"""docker stop lbforge-agent; sed -i 's/ [0-9.]*:6443$/ {nowhere}:6443/' {BACKENDS}
        docker restart lbforge-haproxy; docker start lbforge-agent""",
    )
    eventually(lambda: lab.sh("w1", "curl -sI 127.0.0.1:6445/readyz").startswith("HTTP/1.1 503"))
    changes = lab.json("up")["changes"]
    assert [(c["host"], c["process"], c["action"]) for c in changes] == [
        ("w1", "lbforge-haproxy", "reload")
    ]
    eventually(lab.healthy)


@pytest.mark.parametrize(
    ("fault", "mend"), [("stop", "start"), pytest.param("cut", "heal", marks=pytest.mark.long)]
)
def test_the_api_outlives_the_holder(lab, fault, mend):
    old = the_holder(lab)
    lab.lab(fault, old)
    try:
        the_holder(lab, among=[host for host in SERVERS if host != old])
        eventually(lambda: api_answers(lab), 60)
    finally:
        lab.lab(mend, old)
    eventually(lab.healthy, 240)


@pytest.mark.spends_lab
@pytest.mark.long
def test_a_new_control_plane_host_restarts_nothing_and_reaches_a_node_that_was_off(lab):
    with lab.edited() as document:
        (node,) = (n for n in document["nodes"] if n["hostname_override"] == "w2")
        node["role"] = ["controlplane", "worker"]
    holder, before = the_holder(lab), lab.all_containers()
    lab.lab("stop", "w1")
    try:
        budget = "--max-unavailable-worker=2"
        assert "skipped w1" in lab.lbforge("up", budget, status=1).stderr
    finally:
        lab.lab("start", "w1")
    eventually(lambda: backends(lab, "w1") == {*SERVERS, "w2"})
    assert {host for host, _ in replaced(before, lab.all_containers())} == {"w2"}
    assert holders(lab, among=[*SERVERS, "w2"]) == [holder]
    eventually(lab.healthy, 240)


@pytest.mark.spends_lab
@pytest.mark.long
def test_the_endpoint_becomes_an_ipv6_name_then_external_then_vrrp_again(lab, tmp_path):
    nodes = yaml.safe_load(lab.config.read_text())["nodes"]
    servers = [node["hostname_override"] for node in nodes if "controlplane" in node["role"]]
    for number, node in enumerate(nodes, 2):
        lab.sh(node["hostname_override"], f"ip address add 2001:db8::{number}/64 dev eth0 nodad")
    lab.sh(None, "ip address add 2001:db8::1/64 dev lab0 nodad")
    names = tmp_path / "hosts"
    names.write_text(f"{lab.info['free_addresses'][0]} api.lab.test\n2001:db8::100 api.lab.test\n")

    def knowing_the_name(*command):
        script = f'mount --bind {names} /etc/hosts; exec "$@"'
        return run(["unshare", "--mount", "sh", "-ec", script, "sh", *LBFORGE, *command]).stdout

    endpoint = {"host": "api.lab.test", "ip_family": "ipv6", "port": 8443}
    lab.set("control_plane_endpoint", endpoint)
    knowing_the_name("up", f"--config={lab.config}")
    assert server_url(lab) == "https://api.lab.test:8443"
    assert holders(lab, among=servers) == []
    holder = the_holder(lab, address="2001:db8::100", among=servers)
    (vip,) = lab.json("status")["vips"]
    assert (vip["address"], vip["holders"]) == ("2001:db8::100", [holder])
    readyz = ("kubectl", "get", "--raw=/readyz")
    assert knowing_the_name("lab", "exec", f"--dir={lab.directory}", "--", *readyz) == "ok"

    # One API server's own address stands in for the user's balancer.
    lab.set("control_plane_endpoint", {"provider": "external", "host": lab.addresses["cp2"]})
    lab.lbforge("up")
    assert holders(lab, "2001:db8::100", servers) == []
    assert "lbforge-keepalived" not in {name for _, name in lab.all_containers()}
    report = lab.json("status")
    assert report["endpoint"]["backends"] == [f"{lab.addresses[host]}:6443" for host in servers]
    lab.sh("cp2", "docker stop kube-apiserver")
    assert "does not lead to a ready API server" in lab.lbforge("status", status=1).stdout
    lab.sh("cp2", "docker start kube-apiserver")
    eventually(lab.healthy)

    lab.set("control_plane_endpoint", {"host": VIP})
    before = lab.all_containers()
    lab.lbforge("up")
    assert {host for host, _ in replaced(before, lab.all_containers())} == set(servers)
    the_holder(lab, among=servers)
    assert server_url(lab) == f"https://{VIP}:6443"
    assert api_answers(lab)
