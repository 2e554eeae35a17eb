"""HAProxy's backends belong to the agent. This is the one case in which it cannot help itself."""

from contextlib import suppress

from lbforge.balancer.haproxy import HEALTH_PORT, READY_PATH
from lbforge.cluster.run import Run
from lbforge.hosts.docker import containers, files
from lbforge.hosts.errors import HostError
from lbforge.parallel import run_each
from lbforge.plan.container import seed_files
from lbforge.plan.diff import Action, Change, Difference, is_running
from lbforge.services import haproxy
from lbforge.services.process import Probe


def rescue_backends(run: Run) -> None:
    """Seed anew where the list leads to no API server. There, the agent is cut off and idle."""

    def rescue(name: str) -> bool:
        host, seen = run.hosts[name], run.observed[name]
        process = run.plans[name].processes[haproxy.NAME]
        seeds = {path: (f.content.encode(), f.mode) for path, f in seed_files(process).items()}
        container = seen.containers.get(haproxy.NAME)
        if (
            container is None
            or all(seen.files.get(path, seed) == seed for path, seed in seeds.items())
            or run.access.ailment(host, Probe(HEALTH_PORT, READY_PATH)) is None
        ):
            return False
        run.check_lock()
        run.progress.host(name, "its HAProxy reaches no API server; writing its backends")
        files.write(host, run.cluster.paths.files, seeds)
        if is_running(container):
            with suppress(HostError):  # Between two crashes; it reads the file when it starts.
                containers.signal(host, container["Id"], process.reload_signal)
        difference = Difference("backends", "no live server", "the control-plane hosts")
        run.applied.append(Change(name, process, Action.RELOAD, (difference,), running=True))
        return True

    names = run.members
    run.look_again(
        [name for name, done in zip(names, run_each(rescue, names), strict=True) if done]
    )
