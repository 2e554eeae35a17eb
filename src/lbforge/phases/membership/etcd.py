"""The phases that give etcd the members that the file asks for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.data import etcd_data
from lbforge.engine.phase import Phase, Problem
from lbforge.engine.repair import repair_etcd, repairs_of
from lbforge.engine.steps import Step, Task, Undecided
from lbforge.errors import LbforgeError
from lbforge.phases.membership.etcd_members import add_member, remove_member
from lbforge.phases.membership.etcd_plan import etcd_soundness, members_to_start, plan_members
from lbforge.phases.membership.quarantine import quarantine
from lbforge.phases.membership.quorum import etcd_quorum
from lbforge.phases.membership.records import mark_corrupt, record
from lbforge.plan.diff import Action, Change
from lbforge.plan.membership import EtcdMoves, MemberChange, Move
from lbforge.services import etcd


@dataclass(frozen=True)
class StartMembers(Task):
    names: Sequence[str] = field(kw_only=True)


class EtcdQuorum(Phase[Change | Task]):
    """Starts etcd ahead of the other repairs, where its members have to be read first."""

    title = "etcd's quorum"
    facts = (etcd_quorum, etcd_data)

    def decide(self, want: Desired, seen: Observed) -> Iterator[Change | Task]:
        if names := members_to_start(want, seen):
            yield from repairs_of(want, seen, names, {}, (etcd.NAME,))
            yield StartMembers(f"wait until etcd serves on {', '.join(names)}", names=names)

    def act(self, steps: Sequence[Change | Task], effects: Effects) -> None:
        names = next(step.names for step in steps if isinstance(step, StartMembers))
        try:
            repair_etcd(effects, names)
        except LbforgeError:
            effects.lock.check()
            effects.look_again(names)
            seen = effects.observer.gather(effects.want, self.facts)
            # With a quorum, the member gets another try among the other hosts' repairs.
            if not seen.get(etcd_quorum) or members_to_start(effects.want, seen):
                raise
        effects.observer.forget()


class EtcdMembers(Phase[Step]):
    """All but the removal of healthy members, which waits until nothing depends on them."""

    title = "etcd's members"
    facts = (etcd_quorum, etcd_data, etcd_soundness)

    def check(self, want: Desired, seen: Observed) -> Iterable[Problem]:
        if not want.changes_members and (soundness := seen[etcd_soundness]):
            soundness.require_sound()
        return ()

    def decide(self, want: Desired, seen: Observed) -> Iterator[Step]:
        to_start = members_to_start(want, seen)
        if to_start:
            yield Undecided(self.title, "etcd has no quorum until its members are started")
        quorum = seen[etcd_quorum] if to_start is None else None
        moves = plan_members(want, seen, quorum) if quorum else EtcdMoves()
        yield from (*moves.mend, *moves.evict, *moves.join)
        if any(step.action is Move.SET_ASIDE for step in moves.mend):
            yield Task(
                "restart the API servers that have read from a corrupt member", routine=False
            )
        joining = {step.host for step in moves.join}
        for name in joining:
            yield Change(name, want.plans[name].processes[etcd.NAME], Action.CREATE)
        for name in _staying(want, quorum.voters if quorum else (), joining):
            if want.state.hosts[name].etcd_in_transit:
                yield Task(f"note that {name} votes in etcd")
        if want.state.corrupt_members and not to_start:
            yield Task("note which members are corrupt")

    def act(self, steps: Sequence[Step], effects: Effects) -> None:
        def moves(*actions: Move) -> list[MemberChange]:
            return [s for s in steps if isinstance(s, MemberChange) and s.action in actions]

        quorum = effects.observer.gather(effects.want, [etcd_quorum])
        if any(isinstance(step, Undecided) for step in steps):
            quorum[etcd_quorum]  # It raises: starting the members has not helped.
        evictions, joins = moves(Move.REMOVE_MEMBER), moves(Move.ADD_MEMBER)
        found = quorum.get(etcd_quorum)
        staying = _staying(effects.want, found.voters if found else (), {s.host for s in joins})
        quarantine(effects, moves(Move.SET_ASIDE, Move.LIFT_ALARM))
        for name in staying:
            if effects.want.state.hosts[name].etcd_in_transit:
                record(effects, name, etcd_in_transit=False)
        if evictions or joins:
            effects.deliver_for(step for step in steps if isinstance(step, Change))
            repair_etcd(effects, staying)
            effects.progress.phase("Changing etcd's members")
        for step in evictions:
            remove_member(effects, step)
        mark_corrupt(effects, ())
        for step in joins:
            add_member(effects, step)


def _staying(want: Desired, voting: Collection[str], joining: Collection[str]) -> list[str]:
    return [m.name for m in want.cluster.etcd_members if m.name in voting and m.name not in joining]
