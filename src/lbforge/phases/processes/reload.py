"""Giving running processes the files that they read anew, such as their lists of peers."""

from collections.abc import Sequence

from lbforge.cluster.desired.departed import after_departures
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.engine.replace import write_files
from lbforge.parallel import run_each
from lbforge.plan.diff import Action, Change


class Reload(Phase[Change]):
    title = "files that need no restart"

    def decide(self, want: Desired, seen: Observed) -> list[Change]:
        after = after_departures(want, seen)
        due = [c for c in after.changes(seen, seen.hosts) if c.action is Action.RELOAD]
        # These are started or replaced while the hosts that leave are still in their files.
        return due + [
            Change(change.host, change.process, Action.RELOAD, running=True)
            for change in (after.changes(seen, seen.hosts) if after is not want else ())
            if change.action is not Action.RELOAD
            and change.process.live_files
            != want.plans[change.host].processes[change.process.name].live_files
        ]

    def act(self, steps: Sequence[Change], effects: Effects) -> None:
        def reload(change: Change) -> None:
            host, process = effects.on(change.host), change.process
            host.say(f"reloading {process.name}")
            write_files(effects, host.name, [process])
            host.reload(process)
            effects.record(change)

        run_each(reload, steps)
        effects.look_again({change.host for change in steps})
