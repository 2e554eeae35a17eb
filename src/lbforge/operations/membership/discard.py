"""Taking processes off a host that stays."""

from collections.abc import Collection

from lbforge.hosts import containers
from lbforge.hosts.host import Host
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.container import previous_name
from lbforge.plan.diff import Observed
from lbforge.plan.membership import unplanned
from lbforge.plan.waves import STAGES
from lbforge.services import etcd, kubelet


def stop(run: Run, host: Host, observed: Observed, processes: Collection[str]) -> None:
    """Gently, and each before those that it depends on."""
    order = [process for stage in STAGES for process in stage.processes]
    ranks = {process: rank for rank, process in enumerate(order)}
    for process in sorted(processes, key=lambda p: (ranks.get(p, len(order)), p), reverse=True):
        for container in _containers_of(observed, process):
            run.check_lock()
            run.progress.host(host.name, f"stopping {process}")
            containers.stop(host, container)


def discard(run: Run, name: str, processes: Collection[str], image: str | None = None) -> None:
    """With their files, and etcd with its data. `image` is any that has `rm`."""
    host, seen, paths = run.hosts[name], run.observed[name], run.cluster.paths
    stop(run, host, seen, processes)
    doomed, binds = [f"/mnt/files/{p}" for p in sorted(processes)], [f"{paths.files}:/mnt/files"]
    if etcd.NAME in processes:
        # First, because it is etcd's files that mark the data as ours.
        doomed.insert(0, "/mnt/etcd/member")
        binds.append(f"{paths.etcd}:/mnt/etcd")
    run.check_lock()
    run.progress.host(name, f"removing {', '.join(sorted(processes))}")
    image = image or seen.containers[kubelet.NAME]["Image"]
    containers.run_task(host, "remove old files", image, ["rm", "-rf", "--", *doomed], Binds=binds)
    for process in processes:
        for container in _containers_of(seen, process):
            containers.remove(host, container["Id"])


def discard_unplanned(run: Run) -> None:
    due, reported = _unplanned(run), pending_discards(run)
    run_each(lambda name: discard(run, name, due[name]), due)
    run.objects += reported
    run.look_again(due)


def pending_discards(run: Run) -> list[str]:
    return [f"removal of {p} from {name}" for name, own in _unplanned(run).items() for p in own]


def _unplanned(run: Run) -> dict[str, list[str]]:
    """Never etcd, which goes only once it is known to be no member."""
    found = {n: unplanned(run.plans[n], run.observed[n]) - {etcd.NAME} for n in run.hosts}
    return {name: sorted(processes) for name, processes in found.items() if processes}


def _containers_of(observed: Observed, process: str) -> list[containers.Container]:
    names = (process, previous_name(process))
    return [observed.containers[name] for name in names if name in observed.containers]
