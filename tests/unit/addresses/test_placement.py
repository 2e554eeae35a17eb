from collections import Counter
from itertools import combinations

from lbforge.agent.addresses.settings import Pool, Span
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


def test_a_local_address_leaves_its_group_and_the_others_stay():
    cluster = Cluster(1)
    services = [service("a"), service("b", local=True)]
    cluster.plan(*services)
    shared = cluster.group(B)
    cluster.nodes.append(node(2))
    cluster.plan(*services, slices=[pods("b", "w2")])
    assert (cluster.group(A).router_id, cluster.holders()) == (shared.router_id, {A: "w1", B: "w2"})
    own = cluster.group(B)
    cluster.plan(*services, slices=[pods("b", "w1"), pods("b", "w2", ready=False)])
    assert cluster.group(B)[:3] == (own.router_id, "w1", ("w1",))


def test_a_node_dropped_while_away_still_gets_adverts():
    cluster, local = Cluster(), service("a", local=True)
    cluster.plan(local, slices=[pods("a", "w1", "w2")])
    cluster.nodes[0] = node(1, ready=False)
    cluster.plan(local, slices=[pods("a", "w2")])
    assert cluster.group(A)[2:4] == (("w2",), ("w1",))
    cluster.nodes[0] = node(1)
    cluster.plan(local, slices=[pods("a", "w2")])
    assert cluster.group(A).absent == ()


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
