"""Starting the processes of hosts that join a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.repair import REPAIR_FACTS, Suspect, due_repairs, repair
from lbforge.engine.runner import take_turn
from lbforge.phases.access.denials import publish_denials
from lbforge.phases.processes.backends import Backends
from lbforge.plan.diff import Change


@dataclass(frozen=True)
class Join(Phase[Change | Suspect]):
    """After the rollout, so that no new host is ahead of the API servers."""

    title = "new hosts"
    facts = REPAIR_FACTS
    if_all_servers_are_new: bool = False
    """Then there is no API to roll with, and they have to come first."""

    def decide(self, want: Desired, seen: Observed) -> list[Change | Suspect]:
        arriving = _arriving(want, seen)
        has_servers = any(s.name not in seen.newcomers for s in want.cluster.control_planes)
        if not arriving or (self.if_all_servers_are_new and has_servers):
            return []
        # By then, the rollout has brought the API servers to the planned version.
        return due_repairs(
            want, replace(seen, hosts={n: seen.hosts[n] for n in arriving}), arriving
        )

    def act(self, steps: Sequence[Change | Suspect], effects: Effects) -> None:
        arriving = _arriving(effects.want, effects.seen)
        effects.save()
        publish_denials(effects)
        repair(
            effects,
            due_repairs(
                effects.want, effects.observer.gather(effects.want, REPAIR_FACTS), arriving
            ),
        )
        if effects.want.only is None:
            take_turn(Backends(), effects)
        effects.observer.note_joined(arriving)


def _arriving(want: Desired, seen: Observed) -> list[str]:
    return sorted((seen.newcomers if want.only is None else want.only) & seen.hosts.keys())
