"""Which changes of etcd's members the file asks for, and every reason to refuse them."""

from collections.abc import Collection

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.members import voters
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.config.model import Role
from lbforge.config.releases import numbers
from lbforge.engine.etcd.data import etcd_data
from lbforge.errors import RefusedError
from lbforge.phases.membership.corruption import Soundness, examine
from lbforge.phases.membership.quorum import NoQuorumError, Quorum, etcd_quorum
from lbforge.plan.membership import EtcdMoves, Seat, plan_etcd, require_quorum
from lbforge.plan.versions import running_versions
from lbforge.services import etcd

# A new minor has an order of its own, in which a joining or leaving host has no place.
SEPARATE_RUNS = "change the members and the version in separate runs"


def etcd_soundness(want: Desired, observer: Observer) -> Soundness | None:
    """A fact: whether the voting members hold the same data."""
    if want.state.stage != "formed" or want.state.has_external_etcd:
        return None
    session, recorded = observer.session, voters(want.state)
    hosts = session.fleet.hosts | session.former.hosts
    found = examine(observer.clients, hosts, recorded, want.state.corrupt_members)
    quorum = observer.gather(want, [etcd_quorum]).get(etcd_quorum)
    if quorum and {*quorum.voters} != {*recorded}:
        return examine(observer.clients, hosts, quorum.voters, want.state.corrupt_members)
    return found


def members_to_start(want: Desired, seen: Observed) -> list[str] | None:
    """Those without which the members cannot be read.

    None if they can be read. Empty if etcd is down, and the usual repair is all that it needs.
    """
    try:
        seen[etcd_quorum]
    except NoQuorumError:
        planned, recorded = {m.name for m in want.cluster.etcd_members}, {*voters(want.state)}
        present = planned & seen.hosts.keys()
        intact = (present & seen[etcd_data]) - {*want.state.corrupt_members}
        any_leave = any(Role.ETCD in departure.roles for departure in want.departures)
        if intact == present and planned == recorded and not any_leave:
            return []
        if intact & recorded and 2 * len((intact | seen.leaving.keys()) & recorded) > len(recorded):
            return sorted(intact & recorded)
        raise
    return None


def plan_members(want: Desired, seen: Observed, quorum: Quorum) -> EtcdMoves:
    soundness = seen[etcd_soundness]
    assert soundness is not None
    moves = plan_etcd(_seats(want, seen, quorum, soundness.odd), alarm=soundness.alarm)
    if moves:
        _require_known_members(want, quorum)
    soundness.require_decided()
    staying = {*quorum.voters} - {step.host for step in (*moves.evict, *moves.retire)}
    soundness.require_compared(
        [n for n in staying if n not in seen.hosts or seen.hosts[n].runs(etcd.NAME)]
    )
    if soundness.odd:  # One of those that agree may be cut off from the others.
        require_quorum(quorum.voters, {*quorum.healthy} - soundness.odd)
    versions = running_versions({**seen.leaving, **seen.hosts}, etcd.NAME).values()
    running = {numbers(version)[:2] for version in versions}
    if moves.join and running and numbers(want.cluster.versions.etcd)[:2] not in running:
        raise RefusedError("a member cannot join with a new minor of etcd", hint=SEPARATE_RUNS)
    return moves


def _seats(want: Desired, seen: Observed, quorum: Quorum, corrupt: Collection[str]) -> list[Seat]:
    planned = {member.name for member in want.cluster.etcd_members}
    return [
        Seat(
            name,
            wanted=name in planned,
            reachable=name in seen.hosts,
            listed=name in quorum.peers,
            learner=name in quorum.peers and quorum.peers[name].learner,
            healthy=name in quorum.healthy,
            has_data=name in seen.hosts and name in seen[etcd_data],
            corrupt=name in corrupt,
        )
        for name in sorted(planned | quorum.peers.keys())
    ]


def _require_known_members(want: Desired, quorum: Quorum) -> None:
    if quorum.strangers:
        raise RefusedError(
            "etcd has members that neither the file nor the state knows:",
            details=[f"{peer.id:x} {peer.name} {peer.url}" for peer in quorum.strangers],
            hint="use the newest state file; or, on an etcd host, "
            "`docker exec etcd etcdctl member remove ID`",
        )
    # A founder that lost its data starts an empty cluster. The others must not be wiped to join it.
    recorded = voters(want.state)
    if 2 * len({*recorded} & {*quorum.voters}) <= len(recorded):
        raise RefusedError(
            f"etcd on {', '.join(quorum.healthy)} does not know most of {', '.join(recorded)}",
            hint="if it has started afresh, remove its container and data, and start the others",
        )
