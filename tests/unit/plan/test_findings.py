import pytest

from lbforge.plan.findings import ANCHORS, culprits, links_between


def links(count):
    hosts = [f"h{number}" for number in range(count)]
    return links_between(hosts, hosts[:ANCHORS])


def test_the_links_grow_with_the_hosts_and_reach_each_in_both_directions():
    tried = links(1000)
    assert len(tried) <= (ANCHORS + 1) * 1000
    assert len({a for a, _ in tried}) == len({b for _, b in tried}) == 1000
    assert links(1) == []


@pytest.mark.parametrize(
    ("count", "broken"),
    [
        (3, {"h1"}),
        (5, {"h0"}),
        (5, {"h4"}),
        (5, {"h0", "h3"}),
        (100, {f"h{n}0" for n in range(1, 10)}),
    ],
)
def test_hosts_that_are_cut_off_are_blamed_and_no_others(count, broken):
    tried = links(count)
    assert culprits(tried, [link for link in tried if broken & {*link}]) == broken


@pytest.mark.parametrize("end", [0, 1])
def test_so_is_a_host_that_fails_in_one_direction(end):
    tried = links(5)
    assert culprits(tried, [link for link in tried if link[end] == "h1"]) == {"h1"}


def test_of_two_hosts_both_are_blamed():
    assert culprits(links(2), links(2)) == {"h0", "h1"}
