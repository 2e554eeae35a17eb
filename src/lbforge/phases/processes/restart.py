"""`restart` replaces processes as they are, and nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.desired.restart import Restart
from lbforge.cluster.observed import Observed
from lbforge.engine.phase import Check, Problem
from lbforge.errors import InputError, RefusedError
from lbforge.plan.diff import Action


@dataclass(frozen=True)
class PlainRestart(Check):
    title = "changes besides the restart"
    restart: Restart

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        covers = self.restart.covers
        if not any(
            covers(host, name) for host, plan in want.plans.items() for name in plan.processes
        ):
            yield InputError("none of these hosts runs any of these services")
        # Those it covers may be left from an interrupted restart, or be drift that it will mend.
        others = [
            f"{change.host}: {change.process.name}"
            for change in want.changes(seen, seen.members)
            if change.action is Action.REPLACE
            and change.running
            and not (
                covers(change.host, change.process.name)
                and change.process.version
                == seen.hosts[change.host].version_of(change.process.name)
            )
        ]
        if others:
            yield RefusedError(
                "the file asks for more than a restart:",
                details=others,
                hint="see `lbforge plan`, then run `lbforge up`",
            )
