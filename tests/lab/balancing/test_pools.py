"""Services of type LoadBalancer, as a client on the workstation meets them."""

import pytest

from tests.lab.balancing.clients import (
    POOL,
    WORKERS,
    address_of,
    await_event,
    balanced,
    connect,
    echoes,
    holder,
    holders,
    leader,
    metric,
    name_server,
    outside,
    refuses,
    resolve_api_service,
    server,
    shown,
    who,
)
from tests.lab.harness import eventually
from tests.lab.observers import http_client, observing
from tests.lab.workloads import deployed

WORKSTATION = "198.18.0.1"


@pytest.fixture(scope="module")
def web(lab):
    """Two addresses, one on each worker, in front of pods that are all on w2."""
    with deployed(lab, server(lab, "web", 2, "w2"), balanced("web"), balanced("twin", "web")):
        addresses = [address_of(lab, name) for name in ("web", "twin")]
        by_holder = {holder(lab, address): address for address in addresses}
        assert sorted(by_holder) == list(WORKERS)
        for address in addresses:
            outside(lab, who, address)
        yield by_holder


def more_requests(client, count=10):
    enough = len(client.results) + len(client.failures) + count
    eventually(lambda: len(client.results) + len(client.failures) >= enough, 60, 0.1)


def test_tcp_and_udp_arrive_and_the_hosts_own_ports_stay_closed(lab, web):
    lab.apply(name_server("names"))
    names = address_of(lab, "names", "kube-system")
    assert outside(lab, resolve_api_service, names) == "10.43.0.1"
    assert outside(lab, who, web["w1"])[0].startswith("web-")
    assert outside(lab, refuses, web["w1"], 22)
    vips = {vip["address"]: vip for vip in lab.json("status")["vips"]}
    assert vips[web["w2"]]["holders"] == ["w2"]
    assert vips[names]["owner"] == "Service kube-system/names"
    lab.kubectl("delete", "service", "names", "--namespace=kube-system")
    eventually(lambda: not holders(lab, names), 60)


def test_requests_are_met_or_explained_and_disturb_no_one(lab, web):
    wishes = [
        balanced("asked", "web", loadBalancerIP=POOL[-1]),
        balanced("spare", "web", {"lbforge.io/pool": "spare"}, loadBalancerClass="lbforge.io/pool"),
        balanced("foreign", "web", loadBalancerClass="example.com/other"),
        balanced("thief", "web", {"lbforge.io/addresses": web["w1"]}),
        balanced("hostile", "web", {"lbforge.io/addresses": "}\nnotify /bin/sh"}),
    ]
    api_reloads = [lab.sh(host, "docker logs lbforge-keepalived 2>&1") for host in ("cp1", "cp2")]
    with outside(lab, connect, web["w1"]) as connection, deployed(lab, *wishes):
        assert address_of(lab, "asked") == POOL[-1]
        assert address_of(lab, "spare") == "198.18.0.246"
        outside(lab, who, "198.18.0.246")
        await_event(lab, "thief", "AddressInUse", f"{web['w1']} is taken by Service default/")
        await_event(lab, "hostile", "BadRequest", "is not an IP address")
        with deployed(lab, balanced("late", "web", {"lbforge.io/pool": "spare"})):
            await_event(lab, "late", "PoolExhausted", "no IPv4 address is free in pool spare")
            lab.kubectl("delete", "service", "spare")
            assert address_of(lab, "late") == "198.18.0.246"
        assert [shown(lab, name) for name in ("foreign", "thief", "hostile")] == [[], [], []]
        assert echoes(connection)
    after = [lab.sh(host, "docker logs lbforge-keepalived 2>&1") for host in ("cp1", "cp2")]
    assert [log.count("Reload") for log in after] == [log.count("Reload") for log in api_reloads]


def test_a_rolling_deployment_fails_no_request(lab, web):
    with observing(lab, None, http_client(web["w1"], 80), 0.05) as client:
        lab.kubectl("rollout", "restart", "deployment/web")
        lab.kubectl("rollout", "status", "deployment/web", "--timeout=120s", "--request-timeout=0")
        eventually(lambda: len(lab.get("pods", "--selector=app=web")["items"]) == 2)
    client.assert_no_failures()
    assert len(set(client.results)) > 2


def test_a_local_address_follows_its_pod_which_sees_the_client(lab, web):
    local = balanced("local", externalTrafficPolicy="Local")
    with deployed(lab, server(lab, "local", 1, "w1"), local):
        address = address_of(lab, "local")
        for node in WORKERS:
            lab.apply(server(lab, "local", 1, node))
            eventually(lambda node=node: holders(lab, address) == [node], 60)
            assert outside(lab, who, address)[1] == WORKSTATION
    assert outside(lab, who, web["w1"])[1] != WORKSTATION


@pytest.mark.long
def test_addresses_outlive_the_leader(lab, web):
    first, before = leader(lab), [shown(lab, name) for name in ("web", "twin")]
    lab.sh(first, "docker kill lbforge-agent")
    try:
        with deployed(lab, balanced("orphan", "web")):
            address = address_of(lab, "orphan")
            outside(lab, who, address)
            assert leader(lab) != first
            assert address not in web.values()
            assert [shown(lab, name) for name in ("web", "twin")] == before
    finally:
        lab.sh(first, "docker start lbforge-agent")


def test_traffic_flows_with_no_api_and_through_an_agents_restart(lab, web):
    with (
        outside(lab, connect, web["w1"]) as connection,
        observing(lab, None, http_client(web["w1"], 80)) as client,
    ):
        try:
            for host in ("cp1", "cp2"):
                lab.sh(host, "docker kill kube-apiserver")
            eventually(lambda: metric(lab, "w1", "cache_current") == 0, 60)
            lab.sh("w1", "docker restart lbforge-agent")
            more_requests(client, 20)
            assert holders(lab, web["w1"]) == ["w1"]
        finally:
            for host in ("cp1", "cp2"):
                lab.sh(host, "docker start kube-apiserver")
        eventually(lab.healthy)
        assert echoes(connection)
    client.assert_no_failures()


def test_a_drained_node_hands_its_addresses_over_first(lab, web):
    lab.lbforge("node", "drain", "w1")
    assert holders(lab, web["w1"]) == ["w2"]
    outside(lab, who, web["w1"])
    lab.lbforge("node", "uncordon", "w1")
    eventually(lambda: holders(lab, web["w1"]) == ["w1"], 60)


def test_a_killed_container_leaves_no_address_behind(lab, web):
    lab.sh("w1", "docker kill lbforge-vips")
    eventually(lambda: holders(lab, web["w1"]) == ["w2"], 60)
    assert "w1: lbforge-vips is exited" in lab.json("status", status=1)["problems"]
    lab.sh("w1", "docker start lbforge-vips")
    eventually(lambda: holders(lab, web["w1"]) == ["w1"], 60)


def test_an_address_outlives_its_holder_and_returns_with_it(lab, web):
    lab.lab("stop", "w1")
    try:
        assert outside(lab, who, web["w1"], seconds=20)[0].startswith("web-")
        assert holders(lab, web["w1"], ["w2"]) == ["w2"]
    finally:
        lab.lab("start", "w1")
    eventually(lambda: holders(lab, web["w1"]) == ["w1"], 120, 0.05)
    # It does not come back before it can be served.
    assert outside(lab, who, web["w1"], seconds=0)[0].startswith("web-")
    eventually(lab.healthy)
