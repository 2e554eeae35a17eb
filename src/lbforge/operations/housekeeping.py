"""Clearing away what earlier runs left on the hosts."""

from lbforge.hosts import containers
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.container import previous_name
from lbforge.plan.diff import stale_directories
from lbforge.services import keepalived, kubelet, vips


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


def retire_containers(run: Run) -> None:
    """Those whose block has left the file. Stopped gently, they take their addresses with them."""

    def retire(key: tuple[str, str]) -> None:
        name, process = key
        for container_name in (process, previous_name(process)):
            if container := run.observed[name].containers.get(container_name):
                run.check_lock()
                run.progress.host(name, f"removing {container_name}")
                containers.stop(run.hosts[name], container)
                containers.remove(run.hosts[name], container["Id"])

    due = unwanted_containers(run)
    run_each(retire, due)
    run.objects += due.values()


def unwanted_containers(run: Run) -> dict[tuple[str, str], str]:
    """By host and process, how to name the removal in a report."""
    return {
        (name, process): f"removal of {process} from {name}"
        for name in run.hosts
        for process in (keepalived.NAME, vips.NAME)
        if process not in run.plans[name].processes
        and run.observed[name].version_of(process) is not None
    }
