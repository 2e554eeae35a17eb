"""The planned keepalived and HAProxy, and the agent's hold on HAProxy, on a bare segment."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lbforge.agent.api_balancer.backends import Backends, Candidate
from lbforge.agent.api_balancer.haproxy import Haproxy
from lbforge.agent.etcd_connections import EtcdConnections
from lbforge.agent.membership import contenders
from lbforge.agent.metrics import Metrics
from lbforge.agent.settings.main import BalancerSettings
from lbforge.agent_api.membership import LEFT, MEMBERSHIP_FILE
from lbforge.balancer.haproxy import render_backends, servers_in
from lbforge.errors import LbforgeError
from lbforge.services.haproxy import NAME as HAPROXY
from lbforge.services.keepalived import NAME as KEEPALIVED
from tests.lab.harness import eventually
from tests.lab.segment import VIP, VIP6, children, name_of, segment_in, unpack_balancer_image
from tests.lab.strangers import VRRP, VRRP_GROUP, unseats


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return unpack_balancer_image(tmp_path_factory.mktemp("balancer"))


@pytest.fixture
def segment(image, tmp_path):
    with segment_in(image, tmp_path) as segment:
        yield segment


def successor(group, old):
    """The host that has the address and serves it, once `old` has let go."""

    def holder():
        holders = group.holders()
        assert len(holders) == 1
        assert holders != [old]
        return holders[0]

    new = eventually(holder, 30, 0.1)
    assert group.ask()[1] == new.address
    return new


@pytest.mark.parametrize("address", [VIP, VIP6])
def test_clients_go_through_the_holders_haproxy_and_follow_the_address(segment, address):
    group = segment.cluster(address=address)
    holder = group.settled()
    answers = [group.ask() for _ in range(12)]
    assert {server for server, _ in answers} == {"cp1", "cp2", "cp3"}
    assert {source for _, source in answers} == {holder.address}
    neighbour = "2001:db8::254" if address == VIP6 else "192.0.2.254"
    assert holder.ip(f"route get {neighbour}")[0]["prefsrc"] != address

    # As `docker kill` does: nothing is left running that could remove the address.
    holder.stop(KEEPALIVED)
    new = successor(group, holder)
    holder.start(group.plan(holder)[KEEPALIVED])
    assert group.settled() is new


def test_a_healed_partition_leaves_one_holder_that_clients_reach(segment):
    group = segment.cluster()
    for _ in range(2):
        holder = group.settled()
        holder.unplug()
        eventually(lambda: len(group.holders()) == 2, 30, 0.05)
        assert group.ask()[0] != holder.name
        holder.plug_in()
        assert group.settled().address == group.ask()[1]


@pytest.mark.parametrize("generation", [0, 1], ids=["parent", "vrrp-child"])
def test_a_keepalived_killed_with_sigkill_leaves_no_address(segment, generation):
    group = segment.cluster(2)
    holder = group.settled()
    (victim,) = (p for p in children(holder.pid(KEEPALIVED)) if name_of(p) == "keepalived")
    os.kill(children(victim)[0] if generation else victim, signal.SIGKILL)
    assert holder.running[KEEPALIVED].wait(30) == 1
    assert not holder.has(VIP)
    successor(group, holder)


def test_only_a_host_whose_haproxy_reaches_a_ready_server_holds_it(segment):
    group = segment.cluster(2, port=8443)
    first = group.settled()
    first.stop(HAPROXY)
    second = successor(group, first)
    first.start(group.plan(first)[HAPROXY])
    assert group.settled() is second

    second.stop("api")
    assert group.ask() == [first.name, second.address]
    first.stop("api")
    eventually(lambda: not group.holders(), 30)
    second.start(group.plan(second)["api"])
    group.settled()
    assert group.ask()[0] == second.name


@pytest.mark.parametrize("address", [VIP, VIP6])
def test_a_planned_stop_fails_no_request(segment, address):
    group = segment.cluster(address=address)
    holder, done = group.settled(), threading.Event()

    def busy_client():
        sources = set()
        for _ in range(20_000):
            sources.add(group.request()[1])
            if done.wait(0.005):
                break
        return sources

    # Threads inherit the namespace of the one that starts them.
    with ThreadPoolExecutor(4) as pool:
        slow = segment.switch.call(pool.submit, group.request, "/slow")
        clients = [segment.switch.call(pool.submit, busy_client) for _ in range(3)]
        try:
            eventually(lambda: holder.sh(f"ss -Hnt state established src [{address}]"), 30, 0.02)
            assert holder.stop(KEEPALIVED, signal.SIGTERM) == 0
            new = successor(group, holder)
        finally:
            done.set()
    slow.result()
    assert set().union(*(client.result() for client in clients)) <= {holder.address, new.address}
    assert "lbforge" not in holder.sh(f"chroot {segment.image} nft list tables")


def test_a_host_joins_without_moving_the_address_and_a_stale_host_yields(segment):
    group = segment.cluster(2)
    holder = group.settled()
    (stale,) = (host for host in group.hosts if host is not holder)
    group.hosts.append(newcomer := segment.add_host("cp3"))
    holder.write(group.plan(holder)[KEEPALIVED])
    stale.nodes.write_text(newcomer.address)
    group.boot(newcomer)
    assert group.settled() is holder
    assert holder.log(KEEPALIVED).count("Entering MASTER") == 1

    newcomer.stop(HAPROXY)
    eventually(lambda: newcomer.state() == "FAULT", 30)
    holder.stop(KEEPALIVED, signal.SIGTERM)
    assert successor(group, holder) is stale
    newcomer.start(group.plan(newcomer)[HAPROXY])
    eventually(lambda: group.holders() == [newcomer], 30)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"router_id": 7}, {"router_id": 7}),
        ({"router_id": 7, "multicast": True}, {"router_id": 8, "multicast": True}),
    ],
    ids=["unicast-with-one-id", "multicast"],
)
def test_two_clusters_share_a_segment(segment, one, other):
    first = segment.cluster(2, vrrp=one)
    second = segment.cluster(2, "192.0.2.201", vrrp={**other, "interface": "eth0"})
    leaving, staying = first.settled(), second.settled()
    leaving.stop(KEEPALIVED, signal.SIGTERM)
    successor(first, leaving)
    assert second.ask()[1] == staying.address
    assert staying.log(KEEPALIVED).count("Entering MASTER") == 1


@pytest.mark.parametrize(("address", "multicast"), [(VIP6, False), (VIP, True)])
def test_only_a_nodes_adverts_count_even_after_a_flush(segment, address, multicast):
    holder = segment.cluster(1, address, vrrp={"router_id": 7, "multicast": multicast}).settled()
    sender, to = segment.add_host("other"), [VRRP_GROUP if multicast else holder.address]
    advert = (sender.address, to, 7, [VIP] * (address == VIP), lambda: holder.has(address))
    holder.nft("flush ruleset")
    eventually(lambda: "drop" in holder.nft("list ruleset"), 30)
    assert not sender.call(unseats, *advert)
    assert holder.call(contenders) == [sender.address]

    with holder.call(socket.socket, socket.AF_INET, socket.SOCK_RAW, VRRP) as another_router:
        another_router.settimeout(10)
        sender.call(unseats, sender.address, to, 8, [], lambda: True, rounds=1)
        eventually(lambda: another_router.recv(100)[21] == 8, 10, 0)

    holder.nodes.write_text(f"{holder.address}\n{sender.address}\n")
    assert sender.call(unseats, *advert, rounds=200)


def test_a_lone_host_tells_no_one_and_then_follows_its_files_with_no_signal(segment):
    group = segment.cluster(1, vrrp={"router_id": 7})
    holder, newcomer = group.settled(), segment.add_host("cp2")
    survey = newcomer.agent("survey", newcomer.address, "eth0", VIP)
    assert json.loads(survey.stdout.read())["routers"] == []

    group.hosts.append(newcomer)
    holder.write(group.plan(holder)[KEEPALIVED])
    group.boot(newcomer)
    assert group.settled() is holder
    assert "Entering MASTER" not in newcomer.log(KEEPALIVED)

    standing = holder.shared / "standing" / MEMBERSHIP_FILE
    standing.parent.mkdir()
    standing.write_text(f"{LEFT}\n")
    successor(group, holder)


def test_haproxy_loads_backends_that_were_written_with_no_signal(segment):
    host = segment.cluster(1).settled()
    path, haproxy = host.directory / HAPROXY / "live" / "backends.cfg", Haproxy(host.sockets)
    path.write_text(render_backends({"other": host.address}, "/etc/lbforge", pulse=True))
    settings = BalancerSettings(path, host.sockets, "/etc/lbforge", pulse=True)
    Backends(settings, haproxy, Metrics()).load_file()
    eventually(lambda: haproxy.ready_servers() == {"other"}, 30)


def test_the_survey_finds_who_has_an_address_and_a_router_id(segment):
    holder = segment.cluster(1, vrrp={"router_id": 42, "multicast": True}).settled()
    visitor = segment.add_host("new")
    mac = holder.ip("link show eth0")[0]["address"]
    expected = {VIP: [mac], "2001:db8::1": [mac], "192.0.2.201": [], "2001:db8::201": []}
    surveys = {
        address: visitor.agent("survey", visitor.address, "eth0", address) for address in expected
    }
    for address, survey in surveys.items():
        found = json.loads(survey.stdout.read())
        assert found == {"owners": expected[address], "routers": [[42, holder.address]]}


def test_the_agent_reloads_only_valid_changes_and_keeps_open_connections(
    segment, image, tmp_path, monkeypatch
):
    group = segment.cluster(2)
    host = group.settled()
    one, two = (Candidate(h.name, h.address, labelled=True) for h in group.hosts)
    own, metrics = host.directory / HAPROXY, Metrics()
    # The image's own HAProxy checks the candidate, as the agent's does in its container.
    (tmp_path / "haproxy").write_text(f"""#!/bin/sh
        cp "$3" {own}/files/candidate
        exec unshare --mount sh -ec 'mount --bind {own}/files {image}/etc/lbforge
            exec chroot {image} haproxy -c -f /etc/lbforge/candidate'
    """)
    (tmp_path / "haproxy").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    path = own / "live" / "backends.cfg"
    settings = BalancerSettings(path, host.sockets, "/etc/lbforge", pulse=True)
    backends = Backends(settings, Haproxy(host.sockets), metrics)

    def reloads():
        return int(metrics.render().split("\nlbforge_agent_haproxy_reloads_total ")[1].split()[0])

    assert backends.reconcile([two, one]).ok
    assert backends.reconcile([]).ok
    assert reloads() == 0

    with ThreadPoolExecutor(1) as pool:
        slow = segment.switch.call(pool.submit, group.request, "/slow")
        eventually(lambda: host.sh(f"ss -Hnt state established src {VIP}"), 30, 0.02)
        assert backends.reconcile([one]).ok
    slow.result()
    assert {group.ask()[0] for _ in range(4)} == {"cp1"}

    good = path.read_text()
    with pytest.raises(LbforgeError, match=r"rejects the new backends: .*is not permitted"):
        backends.reconcile([one, Candidate("bad!name", two.address, labelled=True)])
    main = own / "files" / "haproxy.cfg"
    sound = main.read_text()
    main.write_text(f"{sound}\nnonsense\n")
    with pytest.raises(LbforgeError, match=r"did not reload: .*unknown keyword 'nonsense'"):
        backends.reconcile([one, two])
    assert (path.read_text(), reloads(), group.ask()[0]) == (good, 1, "cp1")

    main.write_text(sound)
    assert backends.reconcile([one, two]).ok
    assert servers_in(path.read_text()) == {"cp1": one.address, "cp2": two.address}

    group.hosts[0].stop("api")
    eventually(lambda: Haproxy(host.sockets).ready_servers() == {"cp2"}, 30)
    assert backends.reconcile([one]).ok
    assert reloads() == 2
    assert host.log(KEEPALIVED).count("Entering MASTER") == 1
    assert group.holders() == [host]


def test_connections_to_a_dead_etcd_host_are_cut_and_no_others(segment):
    api, dead, alive = (segment.add_host(name) for name in ("api", "dead", "alive"))
    links, metrics = {}, Metrics()
    with ExitStack() as stack:
        for host, port in ((dead, 2379), (dead, 2380), (alive, 2379)):
            stack.enter_context(host.call(socket.create_server, ("", port)))
            connection = api.call(socket.create_connection, (host.address, port), 10)
            links[host.name, port] = stack.enter_context(connection)
        dead.unplug()
        for connection in links.values():
            connection.sendall(b"request")
        watcher = EtcdConnections(2379, metrics)
        eventually(lambda: api.call(watcher.reconcile) and "cut_total 1" in metrics.render(), 20)
        errors = {key: c.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for key, c in links.items()}
    assert [key for key, error in errors.items() if error] == [("dead", 2379)]
