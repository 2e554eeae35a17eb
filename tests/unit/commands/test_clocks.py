"""Clock skew, which the lab cannot make: its hosts share one clock."""

from types import SimpleNamespace

import pytest

from lbforge.phases.preflight.hosts import _clocks


@pytest.mark.parametrize(
    ("offsets", "blamed"),
    [
        ([(-1, 1), (0, 2), (20, 22)], []),
        ([(-1, 1), (0, 2), (90, 92)], ["h2"]),
        ([(-92, -90), (-1, 1), (0, 2)], ["h0"]),
        # A slow answer widens the range, and proves nothing.
        ([(-1, 1), (0, 2), (-5, 50)], []),
        ([(300, 302)] * 3, []),
        ([(7200, 7202)] * 3, ["the hosts' clocks are 7200 s off this machine's; set up NTP"]),
    ],
)
def test_a_clock_is_compared_with_the_other_hosts(offsets, blamed):
    facts = (SimpleNamespace(clock_offset=offset) for offset in offsets)
    hosts = {f"h{number}": SimpleNamespace(facts=each) for number, each in enumerate(facts)}
    assert [line.partition(":")[0] for line in _clocks(SimpleNamespace(hosts=hosts))] == blamed
