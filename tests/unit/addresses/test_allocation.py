import pytest
from hypothesis import given
from hypothesis import strategies as st

from lbforge.agent.settings.addresses import Pool, Span
from lbforge.balancer.layout import Layout
from tests.unit.addresses.objects import Cluster, node, service

A, B, C, D = (f"192.0.2.{number}" for number in range(10, 14))


def test_the_oldest_gets_the_lowest_and_a_deletion_frees_it():
    cluster, old, new = Cluster(), service("z", created="1"), service("a", created="2")
    assert cluster.plan(new, old) == {"z": A, "a": B}
    assert cluster.plan(new) == {"a": B}
    assert cluster.plan(new, service("next")) == {"a": B, "next": A}


def test_a_request_goes_before_an_older_service_with_none():
    asks = service("asks", created="2", requested=(A,))
    assert Cluster().plan(service("any", created="1"), asks) == {"asks": A, "any": B}


@pytest.mark.parametrize(
    ("wish", "said"),
    [
        ({"requested": (A,)}, f"AddressInUse: {A} is taken by Service default/first"),
        ({"requested": ("192.0.2.99",)}, "BadRequest: 192.0.2.99 is in no pool"),
        ({"requested": ("2001:db8::10%x",)}, "BadRequest: '2001:db8::10%x' is not an IP address"),
        ({"requested": ("2001:db8::10",)}, "BadRequest: 2001:db8::10 is not of the Service's"),
        ({"requested": (B, C)}, "BadRequest: it asks for more than one IPv4 address"),
        ({"requested": (B,), "pool": "spare"}, f"BadRequest: {B} is not in pool spare"),
        ({"pool": "mian"}, "UnknownPool: there is no pool 'mian', only main, spare"),
        ({"pool": "spare", "families": (6,)}, "PoolExhausted: no IPv6 address is free in pool sp"),
    ],
)
def test_a_wish_that_cannot_be_met_is_explained(wish, said):
    cluster = Cluster()
    cluster.plan(service("first"))
    assert cluster.plan(service("first"), service("second", **wish)) == {"first": A, "second": ""}
    (notice,) = cluster.said
    assert notice.startswith(f"second {said}")


def test_a_new_wish_moves_a_service_and_a_bad_one_does_not():
    cluster = Cluster()
    cluster.plan(service("s"))
    assert cluster.plan(service("s", requested=("typo",))) == {"s": A}
    assert cluster.said[0].endswith(f"it keeps {A}")
    assert cluster.plan(service("s", pool="spare")) == {"s": "192.0.2.50"}
    assert cluster.plan(service("s")) == {"s": "192.0.2.50"}
    assert cluster.plan(service("s", requested=(D,))) == {"s": D}
    assert list(cluster.layout.owners) == [D]


def test_an_address_is_not_given_away_while_a_status_shows_it():
    cluster = Cluster()
    cluster.plan(service("a"))
    assert cluster.plan(service("a", requested=(D,), published=(A,)), service("b"))["b"] == B
    back = service("a", requested=(A,), published=(A,))
    assert cluster.plan(back) == {"a": A}


def test_a_pool_without_auto_assign_is_left_alone_when_the_others_are_full():
    cluster = Cluster()
    assert list(cluster.plan(*map(service, "abcde")).values()) == [A, B, C, D, ""]
    assert cluster.said == ["e PoolExhausted: no IPv4 address is free in pool main"]


def test_families():
    both = {"families": (6, 4)}
    assert Cluster().plan(service("s", **both)) == {"s": f"2001:db8::10 {A}"}
    only_v4 = Cluster(pools=(Pool("main", (Span(A, A),)),))
    must = service("must", created="1", families=(4, 6), needs_all_families=True)
    may = service("may", created="2", families=(4, 6))
    assert only_v4.plan(must, may) == {"must": "", "may": A}


def test_only_our_classes_are_served():
    services = [
        service("ours", load_balancer_class="lbforge.io/pool"),
        service("theirs", load_balancer_class="example.com/x"),
        service("plain", is_load_balancer=False),
        service("classless"),
    ]
    assert sorted(Cluster().plan(*services)) == ["classless", "ours"]
    assert sorted(Cluster(classes=("lbforge.io/pool",)).plan(*services)) == ["ours"]
    assert Cluster(pools=()).plan(*services) == {}


def test_statuses_stand_in_for_a_lost_layout_but_never_overrule_one():
    cluster = Cluster()
    assert cluster.plan(service("a"), service("b", published=(A,))) == {"a": B, "b": A}
    assert cluster.plan(service("a", published=(A,)), service("b")) == {"a": B, "b": A}
    cluster.layout = Layout()
    twins = [service(name, published=(C,)) for name in "ab"]
    assert cluster.plan(*twins) == {"a": C, "b": A}


def test_what_nodes_and_entries_have_is_passed_over():
    cluster = Cluster()
    cluster.nodes.append(node(3, addresses=(A,)))
    assert cluster.plan(service("s"), entries={B: "", C: "default/missing"}) == {"s": D}


def test_an_address_that_leaves_the_pools_is_replaced():
    cluster, smaller = Cluster(), Cluster(pools=(Pool("main", (Span(B, C),)),))
    cluster.plan(service("a"), service("b"))
    smaller.layout = cluster.layout
    assert smaller.plan(service("a", published=(A,)), service("b")) == {"a": C, "b": B}


_WISHES = st.fixed_dictionaries(
    {
        "requested": st.sampled_from([(), (), (A,), (B,), ("192.0.2.50",), ("x",)]),
        "pool": st.sampled_from([None, None, "main", "spare"]),
        "published": st.sampled_from([(), (A,), (C,)]),
    }
)


@given(st.lists(st.dictionaries(st.sampled_from("abcdefg"), _WISHES), max_size=6))
def test_no_history_gives_an_address_twice_or_takes_one_from_a_content_service(history):
    cluster, before = Cluster(), {}
    for wishes in history:
        given_out = cluster.plan(*(service(name, **wish) for name, wish in wishes.items()))
        addresses = list(filter(None, given_out.values()))
        assert sorted(addresses) == sorted(set(addresses)) == sorted(cluster.holders())
        for name, wish in wishes.items():
            if before.get(name) and not (wish["requested"] or wish["pool"]):
                assert given_out[name] == before[name]
        before = given_out
