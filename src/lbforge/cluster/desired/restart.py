"""Replacing processes although they match the plan."""

from dataclasses import dataclass, replace

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.plan.diff import Action


@dataclass(frozen=True)
class Restart:
    """Empty means all."""

    processes: frozenset[str]
    hosts: frozenset[str]

    def covers(self, host: str, process: str) -> bool:
        return host in (self.hosts or {host}) and process in (self.processes or {process})


def with_restart(want: Desired, seen: Observed, restart: Restart) -> Desired:
    """A process that is started or replaced anyway needs no second turn."""
    changes = want.changes(seen, seen.members)
    anyway = {(c.host, c.process.name) for c in changes if c.action is not Action.RELOAD}
    ids = (
        seen.hosts[name].containers[process]["Id"]
        for name in seen.members
        for process in want.plans[name].processes
        if restart.covers(name, process) and (name, process) not in anyway
    )
    return replace(want, restarts=frozenset(ids))
