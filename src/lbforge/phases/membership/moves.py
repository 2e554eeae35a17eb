"""Which changes of membership the file asks for, and every reason to refuse them.

`members.py` then evicts the dead from etcd and adds the new, the rollout and the new hosts follow,
and `depart.py` takes out what is no longer needed.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from lbforge.cluster.members import Departure, departures, voters
from lbforge.cluster.observe import has_etcd_data, observe
from lbforge.cluster.run import Run
from lbforge.cluster.strategy import Strategy
from lbforge.config.model import Role
from lbforge.engine.budget import require_budget, require_drainable
from lbforge.engine.erase import holding
from lbforge.engine.node_out import ROLLOUT
from lbforge.engine.repair import revive_etcd
from lbforge.errors import RefusedError
from lbforge.kube.client import ApiUnavailableError
from lbforge.kube.nodes import cordon_owner, is_cordoned, nodes_by_name
from lbforge.parallel import meanwhile
from lbforge.phases.membership.corruption import Soundness, examine
from lbforge.phases.membership.quorum import NoQuorumError, Quorum, reachable, read_quorum
from lbforge.plan.budget import Budget
from lbforge.plan.diff import Observed, is_running
from lbforge.plan.membership import EtcdMoves, Move, Seat, Step, plan_etcd, require_quorum
from lbforge.plan.versions import numbers, running_versions
from lbforge.services import apiserver, etcd, kubelet


@dataclass(frozen=True)
class Moves:
    etcd: EtcdMoves = field(default_factory=EtcdMoves)
    departures: Sequence[Departure] = ()
    held: Mapping[str, Observed] = field(default_factory=dict)
    """What the departing hosts hold of the cluster. One that holds nothing is left out."""
    voters: Sequence[str] = ()

    @property
    def drained(self) -> set[str]:
        return {d.host for d in self.departures if d.whole or Role.WORKER in d.roles}

    @property
    def steps(self) -> list[Step]:
        etcd_steps = (*self.etcd.mend, *self.etcd.evict, *self.etcd.join, *self.etcd.retire)
        return [*etcd_steps, *map(self.step_of, self.departures)]

    def step_of(self, departure: Departure) -> Step:
        if not departure.whole:
            return Step(departure.host, Move.DROP_ROLE, ", ".join(departure.roles))
        fate = "drained and cleaned" if departure.host in self.held else "not cleaned"
        return Step(departure.host, Move.REMOVE_HOST, fate)

    def runs(self, host: str, *processes: str) -> bool:
        seen = self.held.get(host)
        return seen is not None and any(is_running(seen.containers.get(p)) for p in processes)

    def is_live(self, host: str) -> bool:
        """Whether the cluster has anything to lose by its going."""
        return self.runs(host, kubelet.NAME, apiserver.NAME, etcd.NAME)


def survey(run: Run, strategy: Strategy, *, repair: bool) -> Moves:
    """Changes nothing, but that `repair` starts etcd members without which it cannot tell."""
    if not run.reshapes:
        if run.state.stage == "formed" and not run.state.has_external_etcd:
            _examine(run, voters(run.state)).require_sound()
        return Moves()
    former = run.session.of_former()
    held = holding(former, run.state.cluster_id, observe(former, run.state.cluster_id))
    _require_other_machines(run, held)
    leaving = [d for d in departures(run.config, run.state) if _can_go(run, d)]
    held |= {d.host: run.observed[d.host] for d in leaving if not d.whole}
    for name, reason in former.fleet.unreachable.items():
        run.progress.warn(f"{name} leaves without being cleaned: {reason.message}")

    own_etcd = not run.state.has_external_etcd
    quorum, changes = _plan_etcd(run, repair=repair) if own_etcd else (None, EtcdMoves())
    moves = Moves(changes, leaving, held, quorum.voters if quorum else voters(run.state))
    _require_same_minors(run, moves)
    if leaving:
        _require_room(run, moves, strategy)
    return moves


def _require_room(run: Run, moves: Moves, strategy: Strategy) -> None:
    """Of the hosts that are out, only those count yet that no repair will bring back."""
    if not any(server.name in run.hosts for server in run.cluster.control_planes):
        raise RefusedError(
            "none of the file's control-plane hosts can be reached, so no host is removed",
            details=dict.fromkeys(map(str, run.session.fleet.unreachable.values())),
        )
    out = dict.fromkeys(run.session.fleet.unreachable, "unreachable")
    with suppress(ApiUnavailableError):  # Both are checked again at each host's turn.
        for name, node in nodes_by_name(run.access.kube).items():
            if name in run.hosts and is_cordoned(node) and cordon_owner(node) != ROLLOUT:
                out[name] = "cordoned"
        require_drainable(run, [name for name in moves.drained if moves.runs(name, kubelet.NAME)])
    live = [d.host for d in moves.departures if moves.is_live(d.host)]
    require_budget(budget_of(run, strategy), live, out)


def budget_of(run: Run, strategy: Strategy) -> Budget:
    """Over the old hosts and the new: one that is missing holds up the host that it replaces."""
    roles = {node.name: node.role for node in run.config.nodes}
    return strategy.budget(run, roles | {name: h.roles for name, h in run.state.hosts.items()})


def _require_other_machines(run: Run, leaving: Collection[str]) -> None:
    """Cleaning a machine under one of its addresses would erase it under the other."""
    for name in leaving:
        for host in run.hosts.values():
            if run.state.hosts[name].ip in host.facts.addresses:
                raise RefusedError(
                    f"{host.name} is the same machine as {name}, which is in the cluster still",
                    hint="take it out of the file and run `lbforge up`; then add it again",
                )


def _can_go(run: Run, departure: Departure) -> bool:
    """A host that is still in the file loses nothing while it cannot be reached."""
    if departure.whole or departure.host in run.hosts:
        return True
    if departure.roles != (Role.WORKER,):
        raise RefusedError(
            f"{departure.host} is unreachable, so it cannot give up {', '.join(departure.roles)}",
            hint="bring it back, or take it out of the file if it is gone for good",
        )
    return False


def _examine(run: Run, members: Collection[str]) -> Soundness:
    return examine(run.access, reachable(run), members, run.state.corrupt_members)


def _plan_etcd(run: Run, *, repair: bool) -> tuple[Quorum | None, EtcdMoves]:
    recorded = voters(run.state)
    examined = meanwhile(lambda: _examine(run, recorded))  # So that it adds no round trip.
    if (quorum := _read_etcd(run, repair=repair)) is None:
        return None, EtcdMoves()
    # Members that had to be started gave no hash.
    still_holds = {*quorum.voters} == {*recorded} and not run.applied
    soundness = examined.result() if still_holds else _examine(run, quorum.voters)
    changes = plan_etcd(_seats(run, quorum, soundness.odd), alarm=soundness.alarm)
    if changes:
        _require_known_members(run, quorum)
    soundness.require_decided()
    leaving = {step.host for step in (*changes.evict, *changes.retire)}
    soundness.require_compared([n for n in {*quorum.voters} - leaving if _may_run_etcd(run, n)])
    if soundness.odd:  # One of those that agree may be cut off from the others.
        require_quorum(quorum.voters, quorum.healthy.keys() - soundness.odd)
    return quorum, changes


def _may_run_etcd(run: Run, name: str) -> bool:
    return name not in run.hosts or is_running(run.observed[name].containers.get(etcd.NAME))


def _read_etcd(run: Run, *, repair: bool) -> Quorum | None:
    """None if etcd is down, and the usual repair is all that it needs."""
    with suppress(NoQuorumError):
        return read_quorum(run)
    planned = [member.name for member in run.cluster.etcd_members]
    present = [name for name in planned if name in run.hosts]
    trusted = [name for name in present if name not in run.state.corrupt_members]
    intact = [name for name in trusted if has_etcd_data(run.session, run.hosts[name])]
    recorded = voters(run.state)
    any_leave = any(Role.ETCD in d.roles for d in departures(run.config, run.state))
    if intact == present and set(planned) == set(recorded) and not any_leave:
        return None
    if repair and 2 * len(set(intact).union(run.session.former.hosts) & {*recorded}) > len(
        recorded
    ):
        revive_etcd(run, [name for name in intact if name in recorded])
    return read_quorum(run)


def _seats(run: Run, quorum: Quorum, corrupt: Collection[str]) -> list[Seat]:
    planned = {member.name for member in run.cluster.etcd_members}
    return [
        Seat(
            name,
            wanted=name in planned,
            reachable=name in run.hosts,
            listed=name in quorum.peers,
            learner=name in quorum.peers and quorum.peers[name].learner,
            healthy=name in quorum.healthy,
            has_data=name in run.hosts and has_etcd_data(run.session, run.hosts[name]),
            corrupt=name in corrupt,
        )
        for name in sorted(planned | quorum.peers.keys())
    ]


def _require_known_members(run: Run, quorum: Quorum) -> None:
    if quorum.strangers:
        raise RefusedError(
            "etcd has members that neither the file nor the state knows:",
            details=[f"{peer.id:x} {peer.name} {peer.url}" for peer in quorum.strangers],
            hint="use the newest state file; or, on an etcd host, "
            "`docker exec etcd etcdctl member remove ID`",
        )
    # A founder that lost its data starts an empty cluster. The others must not be wiped to join it.
    recorded = voters(run.state)
    if 2 * len({*recorded} & {*quorum.voters}) <= len(recorded):
        raise RefusedError(
            f"etcd on {', '.join(quorum.healthy)} does not know most of {', '.join(recorded)}",
            hint="if it has started afresh, remove its container and data, and start the others",
        )


def _require_same_minors(run: Run, moves: Moves) -> None:
    """A new minor has an order of its own, in which a joining or leaving host has no place."""
    seen, versions = {**run.observed, **moves.held}, run.cluster.versions
    hint = "change the members and the version in separate runs"
    running = {numbers(version)[:2] for version in running_versions(seen, etcd.NAME).values()}
    if moves.etcd.join and running and numbers(versions.etcd)[:2] not in running:
        raise RefusedError("a member cannot join with a new minor of etcd", hint=hint)
    for role, process, target in (
        (Role.ETCD, etcd.NAME, versions.etcd),
        (Role.CONTROLPLANE, apiserver.NAME, versions.kubernetes),
    ):
        for d in moves.departures:
            if role in d.roles and (moves.runs(d.host, process) or not d.whole):
                version = moves.held[d.host].version_of(process)
                if version and numbers(version)[:2] != numbers(target)[:2]:
                    raise RefusedError(
                        f"{d.host} would stay on {process} {version} during the step to {target}",
                        hint=hint,
                    )
