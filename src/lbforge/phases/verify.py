"""The end of a run: it has succeeded only if every host matches the file."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.nodes import node_objects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.errors import LbforgeError
from lbforge.phases.membership.records import recall
from lbforge.phases.snapshots.inputs import publish_snapshot_inputs
from lbforge.pki.rotation import rolled_out
from lbforge.plan.membership import MemberChange


class Verify(Phase[Task]):
    title = "the result"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        yield Task("check that every host matches the file")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        _require_none_returned(effects)
        if effects.want.only is not None:
            _require_arrivals(effects, effects.want.only)
            return
        _require_everyone(effects.want, effects.seen)
        keyring = effects.want.state.keyring
        if keyring.custom and rolled_out(keyring) != keyring:  # Now every host has the last change.
            effects.save(replace(effects.want.state, keyring=rolled_out(keyring)))
            publish_snapshot_inputs(effects)


def _require_none_returned(effects: Effects) -> None:
    """Such a host came back before it could be denied."""
    just_removed = {step.host for step in effects.done if isinstance(step, MemberChange)}
    absent = [name for name in effects.want.state.uncleaned if name not in just_removed]
    nodes = effects.observer.gather(effects.want, [node_objects])[node_objects] if absent else {}
    if back := [name for name in absent if name in nodes]:
        for name in back if effects.want.changes_members else ():
            recall(effects, name)
        raise LbforgeError(
            f"{', '.join(back)} was removed while unreachable, and has come back",
            hint="run `lbforge up` again to drain and clean it, or list it in the file",
        )


def _require_everyone(want: Desired, seen: Observed) -> None:
    if skipped := seen.unreachable:
        raise LbforgeError(
            f"skipped {', '.join(skipped)}; the other hosts match the file",
            details=dict.fromkeys(map(str, skipped.values())),
            hint="run the same command again when they are back",
        )
    if undone := [f"{c.host}: {c.process.name}" for c in want.changes(seen, seen.hosts)]:
        raise LbforgeError(
            "these do not match the file yet:", details=undone, hint="run the same command again"
        )


def _require_arrivals(effects: Effects, due: Collection[str]) -> None:
    unreachable = effects.seen.unreachable
    if skipped := sorted(unreachable.keys() & due):
        raise LbforgeError(
            f"{', '.join(skipped)} did not join",
            details=dict.fromkeys(str(unreachable[name]) for name in skipped),
            hint="run the same command again when they can be reached",
        )
    for reason in unreachable.values():
        effects.progress.warn(reason.message)
