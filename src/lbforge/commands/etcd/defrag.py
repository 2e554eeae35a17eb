"""`etcd defrag`: giving the space of old revisions back, a member at a time."""

from contextlib import closing
from dataclasses import dataclass

from lbforge.cluster import guards
from lbforge.cluster.connection import Trust, existing_state, open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.run import Run, begin_run
from lbforge.config.model import ClusterConfig
from lbforge.engine.health import ailments, wait_healthy
from lbforge.engine.leaders import etcd_leader
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.client import lift_space_alarms, member_status, revision, space_alarms
from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError
from lbforge.phases.cleanup import remove_leftovers
from lbforge.phases.restore.marker import require_no_restore
from lbforge.plan.container import FILES_LABEL
from lbforge.progress import Progress
from lbforge.services import etcd
from lbforge.services.process import FILES

DEFRAG_SECONDS = 900
_CONNECTION = tuple(
    f"--{name.removeprefix('ETCDCTL_').lower()}={value}"
    for name, _, value in (entry.partition("=") for entry in etcd.ETCDCTL_ENVIRONMENT)
)


@dataclass(frozen=True)
class Defragmented:
    host: str
    bytes_before: int
    bytes_after: int


def defragment(config: ClusterConfig, trust: Trust, progress: Progress) -> list[Defragmented]:
    guards.require_own_etcd(config)
    existing_state(config)
    with (
        open_session(config, trust, progress) as session,
        cluster_lock(session, "etcd defrag") as lock,
    ):
        run = begin_run(session, lock.check)
        with closing(run.access.kube):
            return _phases(run)


def _phases(run: Run) -> list[Defragmented]:
    require_no_restore(run.observed)
    remove_leftovers(run)
    leader = etcd_leader(run)
    names = sorted((m.name for m in run.cluster.etcd_members), key=lambda name: name == leader)
    if unwell := _unwell(run, names):
        raise RefusedError(
            "a member serves nothing while it is defragmented, so all must be well:",
            details=unwell,
            hint="bring them back, then run it again",
        )
    run.progress.phase("Defragmenting etcd")
    post = run.access.etcd(run.hosts[names[0]])
    if space_alarms(post):
        # The API server compacts by way of a write, which a full etcd refuses.
        run.progress.note("etcd is full; dropping its old revisions")
        _compact(run, names[0], revision(post))
    done = []
    for name in names:
        if unwell := _unwell(run, names):
            raise LbforgeError(f"stopped before {name}:", details=unwell)
        host = run.hosts[name]
        before = member_status(run.access.etcd(host)).database_bytes
        run.progress.host(name, "defragmenting")
        _etcdctl(run, name, "defragment etcd", "defrag")
        member = run.observed[name].containers[etcd.NAME]
        wait_healthy(run, host, run.plans[name].processes[etcd.NAME], member["Id"])
        run.progress.host(name, "defragmented")
        done.append(Defragmented(name, before, member_status(run.access.etcd(host)).database_bytes))
    # If it is still too full, the next write raises the alarm again.
    lift_space_alarms(post)
    return done


def _unwell(run: Run, names: list[str]) -> list[str]:
    found = ailments(run, names, only=(etcd.NAME,))
    return [
        f"{name}: {found[name][etcd.NAME] if name in found else 'unreachable'}"
        for name in names
        if found.get(name) != {}
    ]


def _compact(run: Run, name: str, up_to: int) -> None:
    try:
        _etcdctl(run, name, "compact etcd", "compaction", "--physical", str(up_to))
    except HostError as error:
        # The API server may have compacted to there already.
        if not any("has been compacted" in line for line in error.details):
            raise


def _etcdctl(run: Run, name: str, action: str, *arguments: str) -> None:
    """In the member's own image, which may have no other program."""
    run.check_lock()
    member = run.observed[name].containers[etcd.NAME]
    credentials = f"{run.cluster.paths.files}/{member['Config']['Labels'][FILES_LABEL]}"
    containers.run_task(
        run.hosts[name],
        action,
        member["Image"],
        ["etcdctl", *_CONNECTION, f"--command-timeout={DEFRAG_SECONDS}s", *arguments],
        DEFRAG_SECONDS + 30,
        Binds=[f"{credentials}:{FILES}:ro"],
    )
