from ipaddress import ip_network

import pytest

from lbforge.agent.addresses.assignment import Abilities, Link, assignment_of
from lbforge.agent.addresses.ipvs import parse_table, repairs
from lbforge.agent.addresses.sources import Endpoint, Port, Slice, summarize_slice
from lbforge.balancer.forwarding import render_ipvs, render_proxy
from lbforge.balancer.layout import Layout, decode_layout, encode_layout
from lbforge.errors import LbforgeError
from tests.unit.addresses.objects import HTTP, Cluster, pods, service

VIP = "192.0.2.77"
DNS = Port("dns", "UDP", 53)
WEB = service("web", is_load_balancer=False, ports=(HTTP, DNS))


def served_at(address, *ports):
    return Slice(("default", "web"), ports or (HTTP, DNS), (Endpoint(address, None, True),))


def assignment(value, *slices, ipvs=True, key=VIP, web=WEB):
    cluster = Cluster(1)
    cluster.plan(web, slices=slices, entries={key: value})
    links = [Link("eth0", ip_network("198.51.100.0/24"))]
    layout = decode_layout({"binaryData": encode_layout(cluster.layout)})
    assert layout == cluster.layout
    found = assignment_of(layout, "w1", Abilities(links, lambda: ipvs))
    return found.routes, [notice.message.partition(": ")[2] for notice in found.notices]


def test_ports_are_matched_by_name_across_slices():
    other = Slice(("default", "other"), (HTTP,), (Endpoint("10.42.9.9", None, True),))
    slices = [
        pods("web", "w1", port=8080),
        pods("web", "w2", port=9090),
        pods("web", "w1", "w3", ready=False),
        served_at("10.42.4.2", Port("metrics", "TCP", 80), DNS._replace(number=5353)),
        other,
    ]
    (http, dns), said = assignment("default/web", *slices)
    assert http.servers == (
        ("10.42.1.2", 8080, True),
        ("10.42.2.2", 9090, True),
        ("10.42.3.2", 8080, False),
    )
    assert (dns.servers, said) == ((("10.42.4.2", 5353, True),), [])


def test_an_endpoint_counts_while_it_is_ready_or_stopping():
    conditions = [{}, {"ready": False}, {"ready": False, "terminating": True}]
    found = summarize_slice(
        {
            "metadata": {"namespace": "default"},
            "ports": [{"name": None, "port": None}],
            "endpoints": [
                {"addresses": ["db.example.com"]},
                *(
                    {"addresses": [f"10.0.0.{n}"], "conditions": c}
                    for n, c in enumerate(conditions)
                ),
            ],
        }
    )
    assert found[1:] == ((), (("10.0.0.0", None, True), ("10.0.0.2", None, False)))


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        ("web", "", "the key is not an IP address"),
        ("127.0.0.1", "", "no host can have this address"),
        ("192.0.2.200", "", "the address is taken by the API address"),
        ("198.51.100.1", "", "the address is taken by Node w1"),
        ("192.0.2.10", "", "the address is taken by Service default/first"),
        (VIP, "web", "'web' is not of the form"),
        (VIP, "default/web\n}", r"'default/web\n}' is not of the form"),
        (VIP, "default/web:80", "'80' is not one of NAT, DR, PROXY"),
        (VIP, "default/gone", "there is no Service default/gone"),
        (VIP, "other/web", "load_balancer.watch_namespace allows only default"),
    ],
)
def test_a_bad_entry_is_skipped_alone(key, value, why):
    cluster = Cluster(watch_namespace="default")
    cluster.plan(service("first"))
    cluster.plan(service("first"), WEB, entries={key: value, "192.0.2.78": " default/web:nat\n"})
    assert sorted(cluster.holders()) == ["192.0.2.10", "192.0.2.78"]
    (said,) = cluster.said
    assert said.startswith(f"vips BadEntry: {key} is skipped: {why}")


def test_without_ipvs_only_tcp_under_nat_falls_back():
    routes, said = assignment("default/web", served_at("10.42.0.2"), ipvs=False)
    assert [(route.port, route.method) for route in routes] == [(80, "RELAY")]
    assert "send-proxy" not in render_proxy(routes)
    assert said == [
        "the kernel has no IPVS, so HAProxy stands in for NAT",
        "the kernel has no IPVS, and HAProxy cannot carry UDP",
    ]
    assert assignment("default/web:DR", served_at("198.51.100.9"), ipvs=False)[0] == []


def test_an_ipv6_address_reaches_ipv4_pods_through_haproxy():
    routes, said = assignment("default/web", served_at("10.42.0.2", HTTP), key="2001-db8--7")
    assert "bind [2001:db8::7]:61000 transparent" in render_proxy(routes)
    assert said == ["no endpoint has an IPv6 address, so HAProxy stands in for NAT"]


def test_dr_leaves_out_what_it_cannot_reach():
    slices = [
        served_at("198.51.100.9", HTTP),
        served_at("198.51.100.8", HTTP._replace(number=8080)),
        served_at("10.42.0.2", HTTP),
    ]
    (http, _), said = assignment("default/web:DR", *slices)
    assert [server.address for server in http.servers] == ["198.51.100.9"]
    assert sorted(text[:16] for text in said) == ["DR cannot change", "DR needs endpoin"]


def test_a_dr_endpoint_does_not_announce():
    cluster = Cluster()
    cluster.plan(WEB, slices=[served_at("198.51.100.1")], entries={VIP: "default/web:DR"})
    assert cluster.group(VIP).nodes == ("w2",)


def test_persistence_only_with_affinity():
    for method, render, word in (
        ("NAT", render_ipvs, "persistence"),
        ("PROXY", render_proxy, "source"),
    ):
        plain, sticky = (
            render(assignment(f"default/web:{method}", served_at("10.42.0.2"), web=web)[0])
            for web in (WEB, WEB._replace(persistence=600))
        )
        assert (word in plain, word in sticky) == (False, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: {**vars(x), "node_ips": {"w1": "1.2.3.4\n}"}},
        lambda x: {**vars(x), "node_ips": {}},
        lambda x: {**vars(x), "owners": {}},
        lambda x: {**vars(x), "groups": [x.groups[0]._replace(router_id="1\n}")]},
        lambda x: {**vars(x), "groups": [x.groups[0]._replace(addresses=["::1%\n}"])]},
        lambda x: {**vars(x), "forwards": {VIP: ["NAT\n}", 0, []]}},
        lambda x: {**vars(x), "forwards": {VIP: ["NAT", 0, [["TCP\n}", 80, []]]]}},
        lambda x: {**vars(x), "forwards": {VIP: ["NAT", 0, [["TCP", 80, [[VIP, "80\n", 1]]]]]}},
    ],
)
def test_no_text_gets_through_a_layout(damage):
    cluster = Cluster(1)
    cluster.plan(entries={VIP: ""})
    with pytest.raises(LbforgeError, match="cannot be read"):
        decode_layout({"binaryData": encode_layout(Layout(**damage(cluster.layout)))})


def test_the_kernels_table_is_read_and_only_ours_is_mended():
    text = """IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
TCP  C000024D:0050 wlc persistent 150000 FFFFFFFF
  -> 0A2A0002:1F90      Masq    0      1          0
  -> 0A2A0009:1F90      Masq    1      0          0
FWM  00000001 rr
  -> 0A2A0003:0000      Route   1      0          0
UDP  [2001:0db8:0000:0000:0000:0000:0000:0007]:0035 wlc
"""
    slices = [served_at("10.42.0.2", HTTP._replace(number=8080)), served_at("10.42.0.4", DNS)]
    assert list(repairs(assignment("default/web", *slices)[0], parse_table(text))) == [
        f"-e --tcp-service {VIP}:80 -r 10.42.0.2:8080 -m -w 1",
        f"-d --tcp-service {VIP}:80 -r 10.42.0.9:8080",
        f"-A --udp-service {VIP}:53 -s wlc",
        f"-a --udp-service {VIP}:53 -r 10.42.0.4:53 -m -w 1",
    ]
