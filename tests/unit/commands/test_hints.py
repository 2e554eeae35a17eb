"""What the error of a process that does not come up tells the user to look at."""

import pytest

from lbforge.errors import LbforgeError
from tests.unit.plan.clusters import roles


def hint_of(world, log, ailment=None, **settings):
    """The kubelet on w1 fails with this log, whenever it is started."""
    machine = world.machines["w1"]
    machine.stop("kubelet")
    machine.logs = lambda *_, **__: log.encode()
    usual = machine.probe
    machine.probe = lambda process: (ailment or "down") if process == "kubelet" else usual(process)
    if not ailment:
        machine.start = machine.stop
    with pytest.raises(LbforgeError) as raised:
        world.run(**settings)
    return raised.value.hint


@pytest.mark.parametrize(
    ("log", "named"),
    [
        ("listen tcp 0.0.0.0:10250: bind: address already in use", "port 10250 is in use on w1"),
        ("write /var/lib/kubelet/x: no space left on device", "the disk of w1 is full"),
        ("x509: certificate signed by unknown authority", "a certificate is rejected"),
        ("dial tcp 192.0.2.9:443: no route to host", "w1 cannot reach a peer"),
        ("goodbye", "`lbforge logs w1 kubelet`"),
    ],
)
def test_a_setting_that_has_not_changed_is_not_blamed(running, log, named):
    hint = hint_of(running(roles(1, 1), services={"kubelet": {"extra_args": {"v": "2"}}}), log)
    assert named in hint
    assert "services." not in hint


def test_a_setting_that_the_log_names_is_blamed(running):
    world = running(roles(1, 1), services={"kubelet": {"extra_args": {"v": "2"}}})
    assert "check services.kubelet" in hint_of(world, 'Error: invalid argument "2" for "--v"')


def test_a_changed_setting_is_blamed_unless_the_host_is_at_fault(running):
    services = {"kubelet": {"extra_args": {"max-pods": "7"}}}
    hint = hint_of(running(roles(1, 1)), "goodbye", services=services)
    assert "check services.kubelet.extra_args" in hint
    assert "services." not in hint_of(
        running(roles(1, 1)), "no space left on device", services=services
    )


def test_a_timeout_names_its_key(running):
    world = running(roles(1, 1))
    world.shorten(process_ready=0.05)
    hint = hint_of(world, "starting", ailment="/healthz answers 500")
    assert "raise timeouts.process_ready" in hint
