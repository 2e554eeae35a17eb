"""HAProxy's backends belong to the agent. This is the one case in which it cannot help itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from lbforge.balancer.haproxy import HEALTH_PORT, READY_PATH
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase
from lbforge.hosts.docker import files
from lbforge.hosts.errors import HostError
from lbforge.parallel import run_each
from lbforge.plan.container import seed_files
from lbforge.plan.diff import Action, Change, Difference
from lbforge.services import haproxy
from lbforge.services.process import Probe, Process

_REASON = Difference("backends", "no live server", "the control-plane hosts")


def cut_off_hosts(want: Desired, observer: Observer) -> list[str]:
    """A fact: those whose list leads to no API server, and is not the one that we would write."""
    seen = observer.seen

    def is_cut_off(name: str) -> bool:
        host, seeds = seen.hosts[name], _seeds(want.plans[name].processes[haproxy.NAME])
        return (
            haproxy.NAME in host.containers
            and any(host.files.get(path, seed) != seed for path, seed in seeds.items())
            and observer.ailment(name, Probe(HEALTH_PORT, READY_PATH)) is not None
        )

    return [
        n
        for n, found in zip(seen.members, run_each(is_cut_off, seen.members), strict=True)
        if found
    ]


class Backends(Phase[Change]):
    """On such a host, the agent cannot reach the API either, and is idle."""

    title = "HAProxy's backends"
    facts = (cut_off_hosts,)

    def decide(self, want: Desired, seen: Observed) -> Iterator[Change]:
        for name in seen[cut_off_hosts]:
            process = want.plans[name].processes[haproxy.NAME]
            yield Change(name, process, Action.RELOAD, (_REASON,), running=True)

    def act(self, steps: Sequence[Change], effects: Effects) -> None:
        def rescue(change: Change) -> None:
            host = effects.on(change.host)
            host.say("its HAProxy reaches no API server; writing its backends")
            host.write(_seeds(change.process))
            if host.seen.runs(haproxy.NAME):
                with suppress(HostError):  # Between two crashes; it reads the file when it starts.
                    host.reload(change.process)
            effects.record(change)

        run_each(rescue, steps)
        effects.look_again([change.host for change in steps])


def _seeds(process: Process) -> files.Tree:
    return {path: (file.content.encode(), file.mode) for path, file in seed_files(process).items()}
