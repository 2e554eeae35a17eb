"""Damage to a member's data that shows only once a repair has started it."""

from collections.abc import Sequence

from lbforge.engine.effects import Effects
from lbforge.engine.runner import take_turn
from lbforge.engine.steps import Task
from lbforge.errors import LbforgeError
from lbforge.phases.membership.etcd import EtcdMembers
from lbforge.phases.membership.etcd_plan import etcd_soundness
from lbforge.phases.processes.repair import Repair
from lbforge.plan.diff import Change


class RepairOrReplace(Repair):
    def act(self, steps: Sequence[Change | Task], effects: Effects) -> None:
        cluster = effects.want.cluster
        try:
            super().act(steps, effects)
        except LbforgeError:
            if not (effects.want.changes_members and _has_damaged_member(effects)):
                raise
            effects.aim(effects.want.at(cluster))
            take_turn(EtcdMembers(), effects)
            take_turn(Repair(), effects)


def _has_damaged_member(effects: Effects) -> bool:
    effects.look_again(effects.seen.members)
    soundness = effects.observer.gather(effects.want, [etcd_soundness]).get(etcd_soundness)
    return bool(soundness and soundness.odd)
