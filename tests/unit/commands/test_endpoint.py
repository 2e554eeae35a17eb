import socket

import pytest
import yaml

from lbforge.errors import LbforgeError, RefusedError
from lbforge.phases.endpoint.vrrp_claim import free_router_id
from tests.unit.commands.fake_hosts import KEEPALIVED
from tests.unit.commands.fake_kube import BACKENDS
from tests.unit.plan.clusters import CONTROL, roles

VIP = "192.0.2.200"


@pytest.fixture
def names(monkeypatch):
    """What DNS says."""
    names = {}

    def resolve(name, *_, **__):
        if name not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (address, 0)) for address in names[name]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.fixture
def world(running):
    world = running(control_plane_endpoint={"host": VIP})
    world.shorten(vrrp_holder=0)
    return world


def server_url(outcome):
    return yaml.safe_load(outcome.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]


def test_the_router_id_is_one_that_nobody_uses_and_it_is_kept(bare):
    world = bare()
    world.network.routers = [(taken, "192.0.2.99") for taken in range(1, 256) if taken != 77]
    world.run(control_plane_endpoint={"host": VIP})
    assert world.state.endpoint.router_id == 77
    world.network.routers, world.network.owners = [(77, "192.0.2.1")], ["our own holder"]
    assert world.run().changes == []
    for vrrp in ({"router_id": 78}, {"multicast": True}):
        with pytest.raises(RefusedError, match="would each hold"):
            world.run(control_plane_endpoint={"host": VIP, "vrrp": vrrp})
    assert world.state.endpoint.router_id == 77


def test_clusters_start_their_search_for_a_router_id_in_different_places():
    assert {free_router_id(f"{n:x}", set()) for n in range(255)} == set(range(1, 256))


@pytest.mark.parametrize(
    ("block", "heard", "complaint"),
    [
        ({}, {"owners": ["02:00:00:00:00:09"]}, "02:00:00:00:00:09 already answers on"),
        ({"vrrp": {"router_id": 9}}, {"routers": [(9, "192.0.2.99")]}, "uses VRRP router id 9"),
        ({"vrrp": {"interface": "eth1"}}, {}, "interface eth1; it has 192.0.2.0/24 on eth0"),
        ({"host": "198.51.100.1"}, {}, "is on no subnet"),
        ({"host": "2001:db8::1"}, {}, "none in that family"),
        ({"host": "api.test"}, {"names": {"api.test": ["192.0.2.4"]}}, "is one of its own"),
        ({"host": "192.0.2.255"}, {}, "is reserved in its subnet"),
        ({"host": "api.test"}, {"names": {"api.test": ["10.43.0.7"]}}, "is in the Service range"),
        ({"port": 10248}, {}, "port 10248"),
        ({"host": "api.test"}, {}, "does not resolve"),
        ({"host": "api.test"}, {"names": {"api.test": [VIP, "192.0.2.201"]}}, "several addresses"),
        ({"host": "api.test"}, {"names": {"api.test": ["127.0.1.1"]}}, "loopback"),
        ({"host": "api.test", "ip_family": "ipv6"}, {"names": {"api.test": [VIP]}}, "no ipv6"),
    ],
)
def test_an_endpoint_that_cannot_work_is_refused_each_time(bare, names, block, heard, complaint):
    world = bare()
    names |= heard.get("names", {})
    world.network.owners, world.network.routers = heard.get("owners", []), heard.get("routers", [])
    for _ in range(2):
        with pytest.raises(RefusedError) as refusal:
            world.run(control_plane_endpoint={"host": VIP} | block)
        assert complaint in str(refusal.value)
    assert world.ids() == set()


def test_a_name_stays_a_name_and_is_looked_up_on_each_run(bare, names):
    names["api.test"] = ["2001:db8::200", VIP]
    world = bare()
    world.run(control_plane_endpoint={"host": "api.test", "port": 443})
    names.clear()
    outcome = world.run()
    assert (server_url(outcome), outcome.changes) == ("https://api.test:443", [])
    assert f"keeping {VIP}" in " ".join(world.warnings)

    names["api.test"] = ["192.0.2.201"]
    assert {change.process.name for change in world.run().changes} == {
        "lbforge-agent",
        "lbforge-haproxy",
        KEEPALIVED,
    }
    assert world.state.endpoint.address == "192.0.2.201"


def test_the_holder_is_restarted_last(world):
    world.network.holders = ["cp2"]
    world.restart(KEEPALIVED)
    assert world.hosts_that("stop", KEEPALIVED) == ["cp1", "cp3", "cp2"]


@pytest.mark.parametrize("holders", [[], ["cp1", "cp3"]])
def test_up_fails_unless_exactly_one_host_holds_the_address(world, holders):
    world.network.holders = holders
    with pytest.raises(LbforgeError, match="did not settle on one host"):
        world.run()


def test_a_new_host_is_introduced_before_it_starts_and_ranks_highest(bare):
    world = bare(roles() | {"cp0": ["controlplane"]})
    everyone, world.hosts = world.hosts, roles()
    world.run(control_plane_endpoint={"host": VIP})
    world.hosts = everyone
    world.run()
    start = world.events.index(("cp0", "start", KEEPALIVED))
    assert {h for h, action, _ in world.events[:start] if action == "write"} >= {
        "cp1",
        "cp2",
        "cp3",
    }
    assert not {"w1", "w2"} & {*world.hosts_that("write"), *world.hosts_that("stop")}
    assert world.state.endpoint.seniority == ("cp1", "cp2", "cp3", "cp0")


def test_without_the_block_keepalived_goes_and_the_kubeconfig_names_a_host(world):
    assert server_url(world.run(control_plane_endpoint=None)) == "https://192.0.2.1:6443"
    assert (world.versions(KEEPALIVED), world.state.endpoint) == (set(), None)


def test_a_leaving_host_lets_go_of_the_address_and_a_dead_one_keeps_hearing_adverts(world):
    world.machines["cp3"].powered = False
    world.edit({"cp2": CONTROL, "cp4": CONTROL})
    world.run(yes=True)
    assert world.events.index(("cp1", "stop", KEEPALIVED)) < world.events.index(
        ("cp4", "start", KEEPALIVED)
    )
    peers = world.machines["cp4"].files[f"{KEEPALIVED}/live/peers.conf"][0].decode()
    assert peers.partition("{")[2].split() == ["192.0.2.2", "192.0.2.3", "}"]
    assert world.run("upgrade").changes == []


def test_the_agents_backends_are_left_alone_while_they_work(world):
    theirs = world.machines["w1"].files[BACKENDS] = (b"written by the agent", 0o600)
    assert world.run().changes == []
    world.restart("lbforge-haproxy")
    assert world.machines["w1"].files[BACKENDS] == theirs

    world.machines["w1"].stop("lbforge-haproxy")
    world.run()
    assert world.machines["w1"].files[BACKENDS] == world.machines["w2"].files[BACKENDS]
