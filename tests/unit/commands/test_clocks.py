"""Clock skew, which the lab cannot make: its hosts share one clock."""

import pytest

from lbforge.errors import RefusedError
from tests.unit.plan.clusters import CONTROL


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
def test_a_clock_is_compared_with_the_other_hosts(bare, offsets, blamed):
    world = bare({f"h{number}": CONTROL for number in range(3)})
    for machine, offset in zip(world.machines.values(), offsets, strict=True):
        machine.facts["clock_offset"] = offset
    problems = ()
    try:
        world.plan()
    except RefusedError as refusal:
        problems = refusal.details
    assert [line.partition(":")[0] for line in problems] == blamed
