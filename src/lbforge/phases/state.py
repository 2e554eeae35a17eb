"""Storing the state, and keeping a copy of it on each control-plane host and on no other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.store import copy_on, keepers
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.parallel import run_each
from lbforge.state.copies import COPY_NAME


class SaveState(Phase[Task]):
    title = "the state file"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if want.state != seen.stored:
            yield Task("save the state")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        effects.save()


@dataclass(frozen=True)
class StateCopies(Phase[Task]):
    title = "the copies of the state"
    before_departures: bool = False
    """The hosts that leave may have the only copies."""

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if (want.departures or not self.before_departures) and any(_incorrect(seen)):
            yield Task("copy the state to the control-plane hosts")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        behind, others = _incorrect(effects.seen)
        effects.copy_state(behind)
        run_each(lambda name: effects.on(name).write({COPY_NAME: (b"", 0o600)}), others)


def _incorrect(seen: Observed) -> tuple[list[str], list[str]]:
    """The hosts whose copy is out of date, and those that are to have none."""
    found = {name: copy_on(name, host.files) for name, host in seen.hosts.items()}
    due = keepers(seen.hosts)
    return [n for n in due if found[n] != seen.stored], [
        n for n in found if found[n] and n not in due
    ]
