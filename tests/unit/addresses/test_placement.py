from collections import Counter
from itertools import combinations

from lbforge.agent.settings.addresses import Pool, Span
from tests.unit.addresses.objects import Cluster, node, pods, service

A, B, C = (f"192.0.2.{number}" for number in range(10, 13))
LARGE = (Pool("large", (Span("10.0.0.1", "10.0.9.255"),)),)


def test_500_addresses_are_spread_with_one_router_id_for_each_node():
    cluster = Cluster(5, pools=LARGE)
    cluster.plan(*(service(f"s{number}") for number in range(500)))
    assert set(Counter(cluster.holders().values()).values()) == {100}
    assert [group.router_id for group in cluster.layout.groups] == [2, 3, 4, 5, 6]
    assert {len(group.nodes) for group in cluster.layout.groups} == {4}


def test_the_order_of_the_input_does_not_matter():
    services = [service(name) for name in "abcd"]
    one, other = Cluster(3), Cluster(3)
    other.nodes.reverse()
    one.plan(*services)
    other.plan(*reversed(services))
    assert one.layout == other.layout


def test_a_new_node_takes_only_new_addresses():
    cluster = Cluster(1)
    cluster.plan(service("a"), service("b"))
    cluster.nodes.append(node(2))
    cluster.plan(service("a"), service("b"), service("c"))
    assert cluster.holders() == {A: "w1", B: "w1", C: "w2"}
    assert cluster.group(A).nodes == ("w1", "w2")


def test_a_node_that_is_out_ranks_last_until_it_is_back():
    cluster = Cluster(3)
    cluster.plan(service("a"))
    router_id = cluster.group(A).router_id
    cluster.nodes[:2] = [node(1, emptying=True), node(2, ready=False)]
    cluster.plan(service("a"))
    assert cluster.group(A)[:3] == (router_id, "w1", ("w3", "w1", "w2"))
    cluster.nodes[:2] = [node(1), node(2)]
    cluster.plan(service("a"))
    assert cluster.holders() == {A: "w1"}


def test_a_local_address_keeps_a_group_of_its_own_wherever_it_goes():
    cluster, services = Cluster(), [service("a", local=True), service("b"), service("c")]
    cluster.plan(*services, slices=[pods("a", "w1", "w2")])
    own, others = cluster.layout.groups[0], cluster.layout.groups[1:]
    assert own.addresses == (A,)
    cluster.plan(*services, slices=[pods("a", "w2"), pods("a", "w1", ready=False)])
    moved = own._replace(home="w2", nodes=("w2",), former=("w1",), term=1)
    assert cluster.layout.groups == (moved, *others)


def test_an_address_that_turns_local_is_the_one_to_leave_the_group():
    cluster = Cluster(1)
    cluster.plan(service("a"), service("b"))
    cluster.nodes.append(node(2))
    cluster.plan(service("a"), service("b"))
    shared = cluster.group(B)
    cluster.plan(service("a", local=True), service("b"), slices=[pods("a", "w1")])
    assert cluster.group(B) == shared._replace(addresses=(B,))


def test_a_freed_router_id_waits_its_turn():
    cluster, used = Cluster(), []
    for number in range(255):
        cluster.plan()
        cluster.plan(service(f"s{number}"))
        used.append(cluster.group(A).router_id)
    assert used == [*range(2, 256), 2]


def test_more_sets_of_nodes_than_router_ids():
    cluster = Cluster(12, pools=LARGE)
    names = [each.name for each in cluster.nodes]
    sets = [chosen for size in (1, 2, 3, 4) for chosen in combinations(names, size)][:500]
    services = [service(f"s{n:03}", local=True) for n in range(500)]
    given = cluster.plan(*services, slices=[pods(f"s{n:03}", *s) for n, s in enumerate(sets)])
    assert len(cluster.layout.groups) == 254
    for address, chosen in zip(given.values(), sets, strict=True):
        assert set(cluster.group(address).nodes) <= set(chosen)


def test_what_cannot_be_announced_is_an_event():
    cluster = Cluster(1)
    cluster.nodes.append(node(2, selected=False))
    cluster.plan(service("a", local=True), slices=[pods("a", "w2")])
    assert cluster.said[0].startswith("a NoLocalEndpoint")
    cluster.nodes.pop(0)
    assert cluster.plan(service("a")) == {"a": A}
    assert cluster.said == [
        f"a NotAnnounced: {A} is not announced: no node matches load_balancer.node_selector"
    ]
