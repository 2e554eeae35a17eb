"""New hosts that preflight refuses must not hold up the repair of those that have joined."""

from dataclasses import replace
from itertools import takewhile

from lbforge.cluster.connection import Session
from lbforge.cluster.observed import Observed
from lbforge.engine.runner import Phases
from lbforge.errors import LbforgeError
from lbforge.phases.processes.rollout import Processes


def without_newcomers(session: Session, seen: Observed) -> Session:
    """As if they had not answered, which keeps them out of etcd, the balancers and the state."""
    fleet = session.fleet
    waiting = {name: LbforgeError(f"{name}: it is not ready to join") for name in seen.newcomers}
    members = {name: host for name, host in fleet.hosts.items() if name not in waiting}
    return replace(
        session, fleet=replace(fleet, hosts=members, unreachable=waiting | fleet.unreachable)
    )


def until_repaired(phases: Phases) -> Phases:
    """No rollout, and no healthy host leaves: a new one may have been meant to take its place."""
    return [*takewhile(lambda phase: not isinstance(phase, Processes), phases)]


def after_repairs(refusal: LbforgeError) -> LbforgeError:
    """The exit code of a refusal would promise that nothing changed."""
    return LbforgeError(
        refusal.message,
        details=refusal.details,
        hint="`up` repairs the other hosts and stops there; run the commands as root, then again",
    )
