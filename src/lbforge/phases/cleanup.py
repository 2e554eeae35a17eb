"""Clearing away what earlier runs left on the hosts."""

from lbforge.cluster.run import Run
from lbforge.hosts.docker import containers
from lbforge.parallel import run_each
from lbforge.plan.diff import stale_directories
from lbforge.services import kubelet


def remove_leftovers(run: Run) -> None:
    """The temporary containers of a run that was killed. A port check's would hold our ports."""

    def sweep(name: str) -> None:
        for container_id in run.observed[name].leftovers:
            containers.remove(run.hosts[name], container_id)
        run.hosts[name].refresh_facts(run.session.paths)

    run_each(sweep, [name for name in run.hosts if run.observed[name].leftovers])


def remove_stale_files(run: Run) -> None:
    """The files of containers that were replaced or rolled back. Some of them are keys."""

    def sweep(name: str) -> None:
        run.check_lock()
        containers.run_task(
            run.hosts[name],
            "remove old files",
            run.observed[name].containers[kubelet.NAME]["Image"],
            ["rm", "-rf", "--", *(f"/mnt/{directory}" for directory in stale[name])],
            Binds=[f"{run.cluster.paths.files}:/mnt"],
        )

    stale = {name: stale_directories(run.plans[name], run.observed[name]) for name in run.hosts}
    run_each(sweep, [name for name in stale if stale[name]])
