"""Deleting the files of containers that were replaced or rolled back. Some of them are keys."""

from collections.abc import Iterator, Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.host_effects import HostEffects
from lbforge.engine.phase import Phase
from lbforge.engine.steps import Task
from lbforge.parallel import run_each
from lbforge.plan.diff import stale_directories
from lbforge.services import kubelet


class Cleanup(Phase[Task]):
    title = "old files"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if _stale(want, seen):
            yield Task("delete the files that no container uses")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        stale = _stale(effects.want, effects.seen)

        def sweep(host: HostEffects) -> None:
            host.run(
                "remove old files",
                host.seen.containers[kubelet.NAME]["Image"],
                ["rm", "-rf", "--", *(f"/mnt/{directory}" for directory in stale[host.name])],
                Binds=[f"{effects.want.cluster.paths.files}:/mnt"],
            )

        run_each(sweep, map(effects.on, stale))


def _stale(want: Desired, seen: Observed) -> dict[str, list[str]]:
    return {
        n: found for n, h in seen.hosts.items() if (found := stale_directories(want.plans[n], h))
    }
