"""`lbforge-vips` from the real image, on bare namespaces, following layouts as the agent does."""

import os
import signal
import socket
import subprocess
from ipaddress import ip_address

import pytest

from lbforge.balancer.announcing import Adverts
from lbforge.balancer.forwarding import (
    PROXY_PORTS,
    RELAY,
    Route,
    render_ipvs,
    render_proxy,
    render_rules,
)
from lbforge.balancer.layout import Forward, Listener, Server
from lbforge.services import vips
from tests.lab.announcers import Announcers
from tests.lab.harness import eventually
from tests.lab.segment import children, name_of, segment_in, unpack_balancer_image
from tests.lab.strangers import unseats

A, B, V6 = "192.0.2.100", "192.0.2.101", "2001:db8::100"
SWITCH = "192.0.2.254"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return unpack_balancer_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def segment(image, tmp_path):
    with segment_in(image, tmp_path) as segment:
        yield segment


def to_switch(method, port=80):
    return Forward(method, 0, (Listener("TCP", port, (Server(SWITCH, 8080, True),)),))


def test_a_killed_process_leaves_no_address_behind(segment):
    nodes = Announcers(segment, 2)
    nodes.lay_out([A, B, V6])
    first = nodes.settled_holder(A)
    assert nodes.settled_holder(B) is not first
    nodes.holder(V6)

    launcher = first.pid(vips.NAME)
    (parent,) = (pid for pid in children(launcher) if name_of(pid) == "keepalived")
    os.kill(children(parent)[0], signal.SIGKILL)
    eventually(lambda: nodes.holder(A) is not first, 30, 0.05)
    eventually(lambda: nodes.holder(A) is first, 30)

    first.stop(vips.NAME)
    eventually(lambda: len(nodes.holders(A)) == 2, 30)
    nodes.followers[first.name].tick()
    assert nodes.holders(A) != [first]
    assert len(nodes.holders(A)) == 1


def test_reloads_keep_addresses_and_connections(segment):
    nodes = Announcers(segment, 3)
    nodes.lay_out([A], {A: to_switch("PROXY")})
    first = nodes.settled_holder(A)
    with (
        segment.switch.call(socket.create_server, (SWITCH, 8080)) as listener,
        segment.switch.call(socket.create_connection, (A, 80), 10) as client,
    ):
        listener.settimeout(10)
        served = listener.accept()[0]
        assert served.recv(200).decode().split()[:4] == ["PROXY", "TCP4", SWITCH, A]
        for count in (1, 7, 2):
            more = [str(ip_address(B) + number) for number in range(count)]
            nodes.lay_out([A, *more], {a: to_switch("PROXY") for a in (A, *more)})
            nodes.holder(more[-1])
        eventually(lambda: not nodes.holders(str(ip_address(B) + 6)), 30)
        with served:
            client.sendall(b"still there")
            assert served.recv(200) == b"still there"
    assert nodes.holder(A) is first
    log = first.log(vips.NAME)
    assert log.count("(group1) Entering MASTER") == 1, log
    assert sum("(group1) Entering MASTER" in host.log(vips.NAME) for host in nodes.hosts) == 1


def test_an_address_refuses_what_it_does_not_serve(segment):
    nodes = Announcers(segment, 1)
    (host,) = nodes.hosts
    idle = Forward("PROXY", 0, (Listener("TCP", 80, ()),))
    with host.call(socket.create_server, ("", 22)):
        nodes.lay_out([A, B, V6], {A: idle, V6: to_switch("NAT")})
        for address in (A, B, V6):
            nodes.holder(address)
        for port in (22, 80):
            with pytest.raises(ConnectionRefusedError):
                segment.switch.call(socket.create_connection, (A, port), 10)
        segment.switch.call(socket.create_connection, (B, 22), 10).close()
    with (
        segment.switch.call(socket.create_server, (SWITCH, 8080)) as listener,
        segment.switch.call(socket.create_connection, (V6, 80), 10) as client,
    ):
        client.sendall(b"no header")
        listener.settimeout(10)
        with listener.accept()[0] as served:
            assert served.recv(200) == b"no header"

    host.nft("flush ruleset")
    eventually(lambda: "closed4" in host.nft("list ruleset"), 30)
    assert host.stop(vips.NAME, signal.SIGTERM) == 0
    assert not nodes.holders(A)
    assert host.nft("list ruleset") == ""


def test_haproxy_leaves_the_port_to_the_hosts_own_programs(segment):
    nodes = Announcers(segment, 1)
    (host,) = nodes.hosts
    nodes.lay_out([A, V6], {A: to_switch("PROXY"), V6: to_switch("PROXY")})
    nodes.holder(A)
    with (
        host.call(socket.create_server, ("", 80)),
        segment.switch.call(socket.create_server, (SWITCH, 8080)) as listener,
    ):
        listener.settimeout(10)
        for client, address in ((segment.switch, A), (segment.switch, V6), (host, A)):
            with (
                client.call(socket.create_connection, (address, 80), 10),
                listener.accept()[0] as served,
            ):
                assert served.recv(200).decode().split()[3::2] == [address, "80"]
    with pytest.raises(ConnectionRefusedError):
        segment.switch.call(socket.create_connection, (A, PROXY_PORTS[0]), 10)


def test_a_holder_that_has_not_heard_yields_to_its_successor(segment):
    nodes = Announcers(segment, 2)
    low, high = nodes.hosts
    nodes.lay_out([A], only=[high.name])
    assert nodes.holder(A) is high
    nodes.lay_out([A], only=[low.name], deaf=[high.name])
    eventually(lambda: nodes.holders(A) == [low], 30)


def test_the_real_programs_accept_every_kind_of_route(segment):
    routes = [
        Route(address, protocol, port, method, persistence, servers)
        for address, server in ((A, SWITCH), (V6, "2001:db8::254"))
        for port, (method, protocol, persistence, servers) in enumerate(
            (
                (method, protocol, persistence, servers)
                for method in ("NAT", "DR", "PROXY", RELAY)
                for protocol in (("TCP", "UDP", "SCTP") if method in ("NAT", "DR") else ("TCP",))
                for persistence in (0, 10800)
                for servers in ((), (Server(server, 1, True), Server(server, 2, False)))
            ),
            1,
        )
    ]
    routes = [
        r._replace(servers=tuple(s._replace(port=r.port) for s in r.servers[:1]))
        if r.method == "DR"
        else r
        for r in routes
    ]
    checks = {
        "keepalived --check --config-test --use-file": render_ipvs(routes),
        "haproxy -c -dW -f": render_proxy(routes),
        "nft -f": render_rules([A, V6], routes, Adverts(SWITCH, [1, 2], [A, B])),
    }
    for command, text in checks.items():
        (segment.image / "tmp/candidate").write_text(text)
        arguments = ["chroot", segment.image, *command.split(), "/tmp/candidate"]
        done = segment.switch.call(subprocess.run, arguments, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), text
    # This machine's own nft may be older than the image's.
    assert "map proxied6" in segment.switch.sh("nft list ruleset")


def test_only_a_nodes_adverts_count_even_after_a_flush_with_no_agent(segment):
    nodes = Announcers(segment, 2)
    holder, other = nodes.hosts
    nodes.lay_out([V6], only=[holder.name])
    nodes.holder(V6)
    holder.nft("flush ruleset")
    eventually(lambda: "drop" in holder.nft("list ruleset"), 30)
    advert = ([holder.address], nodes.layout.groups[0].router_id, [], lambda: holder.has(V6))
    assert not segment.switch.call(unseats, SWITCH, *advert)
    assert other.call(unseats, other.address, *advert, rounds=200)
