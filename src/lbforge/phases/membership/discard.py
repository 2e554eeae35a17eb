"""Taking processes off a host that stays."""

from collections.abc import Collection, Mapping, Sequence

from lbforge.cluster.run import Run
from lbforge.config.model import Role
from lbforge.engine.wal import erase_wal
from lbforge.hosts.docker import containers, files
from lbforge.hosts.host import Host
from lbforge.parallel import run_each
from lbforge.phases.snapshots.handover import hand_over
from lbforge.plan.container import previous_name
from lbforge.plan.diff import Observed, is_running
from lbforge.plan.membership import unplanned
from lbforge.plan.waves import STAGES
from lbforge.services import backup, etcd, kubelet

# Says that what is left in the snapshots' directory is not ours to take. It lies among the
# keeper's files, so that it goes with them if the host gains and loses the role once more.
_HANDED_OVER = f"{backup.NAME}/handed-over"
_SNAPSHOTS = ("snapshots",)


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
    """With their files, and etcd with its data. `image` is any that has `sh`."""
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
    if etcd.NAME in processes:
        for_good = etcd.NAME not in run.plans[name].processes
        erase_wal(host, seen, run.state, image, with_corrupt=for_good)
    containers.run_task(host, "remove old files", image, ["rm", "-rf", "--", *doomed], Binds=binds)
    for process in processes:
        for container in _containers_of(seen, process):
            containers.remove(host, container["Id"])


def discard_unplanned(run: Run) -> None:
    due = _unplanned(run)
    run_each(lambda name: discard(run, name, due[name]), due)
    run.objects += _described(due)
    run.look_again(due)
    former = _former_members(run)
    for name in former:
        host = run.hosts[name]
        hand_over(run, host)
        host.refresh_facts(run.cluster.paths)
        if host.facts.may_hold_snapshots:
            files.write(host, run.cluster.paths.files, {_HANDED_OVER: (b"", 0o600)})
    run.objects += _described(dict.fromkeys(former, _SNAPSHOTS))


def pending_discards(run: Run) -> list[str]:
    return _described(_unplanned(run)) + _described(dict.fromkeys(_former_members(run), _SNAPSHOTS))


def _described(due: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"removal of {what} from {name}" for name, own in due.items() for what in own]


def _unplanned(run: Run) -> dict[str, list[str]]:
    """etcd goes only once it is known to be no member, as after a restore that left it out."""
    found = {
        name: unplanned(run.plans[name], run.observed[name])
        - ({etcd.NAME} if _may_be_member(run, name) else set())
        for name in run.hosts
    }
    return {name: sorted(processes) for name, processes in found.items() if processes}


def _former_members(run: Run) -> list[str]:
    """Those that may still have snapshots."""
    return [
        name
        for name, host in run.hosts.items()
        if host.facts.may_hold_snapshots
        and not (run.state.has_external_etcd or _may_be_member(run, name))
        and _HANDED_OVER not in run.observed[name].files
    ]


def _may_be_member(run: Run, name: str) -> bool:
    known = run.state.hosts[name]
    is_serving = is_running(run.observed[name].containers.get(etcd.NAME))
    return Role.ETCD in known.roles or known.etcd_in_transit or is_serving


def _containers_of(observed: Observed, process: str) -> list[containers.Container]:
    names = (process, previous_name(process))
    return [observed.containers[name] for name in names if name in observed.containers]
