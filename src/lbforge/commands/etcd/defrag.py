"""`etcd defrag`: giving the space of old revisions back, a member at a time."""

from dataclasses import dataclass

from lbforge.cluster import guards
from lbforge.cluster.begin import begin
from lbforge.cluster.connection import Transport, existing_state, open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.commands.request import Consent
from lbforge.config.model import ClusterConfig
from lbforge.engine.effects import Effects, effects_of
from lbforge.engine.erase import remove_leftovers
from lbforge.engine.etcd.links import read_links, refusal_across
from lbforge.engine.etcd.restore_marker import require_no_restore
from lbforge.engine.health import ailments, wait_healthy
from lbforge.engine.leaders import etcd_leader
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.client import lift_space_alarms, member_status, revision, space_alarms
from lbforge.hosts.errors import HostError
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


def defragment(
    config: ClusterConfig,
    transport: Transport,
    progress: Progress,
    allow_outages: Consent | None = None,
) -> list[Defragmented]:
    guards.require_own_etcd(config)
    existing_state(config)
    with (
        open_session(config, transport, progress) as session,
        cluster_lock(session, "etcd defrag") as lock,
        effects_of(begin(session), lock) as effects,
    ):
        return _in_turn(effects, allow_outages)


def _in_turn(effects: Effects, allow_outages: Consent | None) -> list[Defragmented]:
    require_no_restore(effects.seen.hosts)
    remove_leftovers(effects)
    leader = etcd_leader(effects.want, effects.observer)
    names = sorted(
        (m.name for m in effects.want.cluster.etcd_members), key=lambda name: name == leader
    )
    if unwell := _unwell(effects, names):
        raise RefusedError(
            "a member serves nothing while it is defragmented, so all must be well:",
            details=unwell,
            hint="bring them back, then run it again",
        )
    if links := read_links(effects.want, effects.observer):
        raise refusal_across(links)
    if len(names) < 3:
        effects.progress.warn(outage := "with fewer than three members, the API stalls meanwhile")
        if allow_outages:
            allow_outages([outage])
    effects.progress.phase("Defragmenting etcd")
    post = effects.etcd(names[0])
    if space_alarms(post):
        # The API server compacts by way of a write, which a full etcd refuses.
        effects.progress.note("etcd is full; dropping its old revisions")
        _compact(effects, names[0], revision(post))
    done = []
    for name in names:
        if unwell := _unwell(effects, names):
            raise LbforgeError(f"stopped before {name}:", details=unwell)
        before = member_status(effects.observer.etcd(name)).database_bytes
        effects.progress.host(name, "defragmenting")
        _etcdctl(effects, name, "defragment etcd", "defrag")
        member = effects.seen.hosts[name].containers[etcd.NAME]
        wait_healthy(effects, name, effects.want.plans[name].processes[etcd.NAME], member["Id"])
        effects.progress.host(name, "defragmented")
        done.append(
            Defragmented(name, before, member_status(effects.observer.etcd(name)).database_bytes)
        )
    # If it is still too full, the next write raises the alarm again.
    lift_space_alarms(post)
    return done


def _unwell(effects: Effects, names: list[str]) -> list[str]:
    found = ailments(effects.want, effects.observer, names, only=(etcd.NAME,))
    return [
        f"{name}: {found[name][etcd.NAME] if name in found else 'unreachable'}"
        for name in names
        if found.get(name) != {}
    ]


def _compact(effects: Effects, name: str, up_to: int) -> None:
    try:
        _etcdctl(effects, name, "compact etcd", "compaction", "--physical", str(up_to))
    except HostError as error:
        # The API server may have compacted to there already.
        if not any("has been compacted" in line for line in error.details):
            raise


def _etcdctl(effects: Effects, name: str, action: str, *arguments: str) -> None:
    """In the member's own image, which may have no other program."""
    member = effects.seen.hosts[name].containers[etcd.NAME]
    credentials = f"{effects.want.cluster.paths.files}/{member['Config']['Labels'][FILES_LABEL]}"
    effects.on(name).run(
        action,
        member["Image"],
        ["etcdctl", *_CONNECTION, f"--command-timeout={DEFRAG_SECONDS}s", *arguments],
        DEFRAG_SECONDS + 30,
        Binds=[f"{credentials}:{FILES}:ro"],
    )
