"""Clock skew, which the lab cannot make: its hosts share one clock."""

import pytest

from lbforge.commands.request import Request
from lbforge.commands.rotate import rotate
from lbforge.errors import LbforgeError, RefusedError
from tests.unit.plan.clusters import CONTROL, roles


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


def set_clocks(world, seconds, *names):
    for name in names:
        world.machines[name].facts = {"clock_offset": (seconds, seconds + 1)}


@pytest.mark.parametrize(("seconds", "names"), [(90, ["w1"]), (7200, ["cp1", "w1"])])
def test_on_a_running_cluster_it_is_a_warning(running, seconds, names):
    world = running(roles(1, 1))
    set_clocks(world, seconds, *names)
    world.machines["w1"].stop("kubelet")
    world.run()
    assert world.machines["w1"].serves("kubelet")
    assert any("set up NTP" in warning for warning in world.warnings)


def test_a_node_whose_clock_fails_the_certificates_is_left_alone(running):
    world = running(roles(1, 1))
    set_clocks(world, -(10**9), "w1")
    world.machines["w1"].stop("kubelet")
    world.machines["cp1"].stop("kubelet")
    with pytest.raises(LbforgeError, match="w1: its clock"):
        world.run()
    assert [world.machines[name].serves("kubelet") for name in ("cp1", "w1")] == [True, False]


def test_a_new_host_is_compared_with_those_that_have_joined(running):
    world = running(roles(1, 0))
    world.edit(roles(1, 2))
    set_clocks(world, 90, "w1", "w2")
    with pytest.raises(RefusedError, match="w1: its clock"):
        world.run()


def test_no_certificate_is_issued_by_a_clock_that_the_hosts_do_not_share(running):
    world = running(roles(1, 1))
    set_clocks(world, -7200, "cp1", "w1")
    keyring = world.state.keyring
    with pytest.raises(RefusedError, match="off this machine's"):
        rotate(world.config, Request("cert rotate", world), world, "certificates")
    assert world.state.keyring == keyring
