"""`etcd snapshot-save` and `etcd snapshot-list`."""

import os
import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from lbforge.backup.archive import Archive, DamagedError
from lbforge.backup.names import SUFFIX
from lbforge.backup.s3.bucket import Bucket
from lbforge.cluster import guards
from lbforge.cluster.connection import Session, Transport, existing_state, open_session
from lbforge.cluster.desired.state import choose_software
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.members import voters
from lbforge.cluster.observe import observe
from lbforge.cluster.snapshot_uploads import require_encryption_choice
from lbforge.cluster.store import require_current
from lbforge.commands.etcd.overwriting import require_free_name
from lbforge.config.model import ClusterConfig, Role
from lbforge.engine.etcd.snapshot import save_on
from lbforge.engine.etcd.snapshot_inputs import as_running, pack
from lbforge.errors import LbforgeError, RefusedError
from lbforge.hosts.docker import containers, tasks
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each
from lbforge.phases.membership.corruption import examine
from lbforge.phases.snapshots.places import Copy, in_bucket, on_host, on_hosts, spool
from lbforge.plan.diff import Deployed, is_running
from lbforge.progress import Progress
from lbforge.services import etcd
from lbforge.state.model import State
from lbforge.state.store import replacing


@dataclass(frozen=True)
class Saved:
    name: str
    places: list[str]
    encrypted: bool


def save_snapshot(
    config: ClusterConfig,
    transport: Transport,
    progress: Progress,
    name: str,
    file: Path | None,
    bucket: Bucket | None,
    *,
    force: bool = False,
) -> Saved:
    """`force` lets it replace the file, and this cluster's snapshots of the same name."""
    guards.require_own_etcd(config)
    if bucket:
        require_encryption_choice(config)
    if file and os.path.lexists(file) and not force:
        raise RefusedError(
            f"{file} already exists", hint="name another with --file, or pass --force to replace it"
        )
    existing_state(config)
    with open_session(config, transport, progress) as session:
        members = [node.name for node in config.with_role(Role.ETCD)]
        # With no majority no other run can start either, and a survivor's data is worth the most.
        lockable = 2 * len(session.fleet.hosts.keys() & members) > len(members)
        with cluster_lock(session, "etcd snapshot-save") if lockable else nullcontext():
            uploaded, outage = _bucket_contents(bucket)
            saved = _save_on_hosts(session, name, uploaded, locked=lockable, force=force)
        places = list(saved.values())
        try:
            if file or bucket:
                source = session.fleet.hosts[next(iter(saved))]
                usable = None if outage else bucket
                places += _copy_out(session, source, f"{name}{SUFFIX}", file, usable)
            if outage:
                raise outage
        except LbforgeError as error:
            error.details = (*error.details, f"the snapshot is on {', '.join(saved)}")
            raise
    return Saved(name, places, bool(config.services.etcd.backup_config.recipients))


def _bucket_contents(bucket: Bucket | None) -> tuple[list[Copy], LbforgeError | None]:
    """A bucket that cannot be listed gets nothing, but the hosts and the file still do."""
    try:
        return in_bucket(bucket) if bucket else [], None
    except LbforgeError as error:
        return [], error


def _save_on_hosts(
    session: Session, name: str, uploaded: list[Copy], *, locked: bool, force: bool
) -> dict[str, str]:
    """Where it is, by host. One host is enough. It has no Effects, as it may have no lock."""
    config, progress, state = session.config, session.progress, existing_state(session.config)
    names = [n.name for n in config.nodes if n.role != (Role.WORKER,)]
    observed = observe(session, state.cluster_id, names)
    require_current(session, state, observed)
    if locked:
        # The task of a run that was killed holds the cluster's keys.
        left = [(session.fleet.hosts[n], id_) for n in observed for id_ in observed[n].leftovers]
        attempt_each(lambda task: containers.remove(*task), left)  # noqa: TID251
    hosts = _best_members(session, state, observed)
    # An upgrade that the file asks for has no say here.
    software = choose_software(config, state, refresh=False)
    understood = state.software.agent_settings == software.agent_settings
    image = (state.software if understood else software).images["agent"]
    session.deliver(software.versions, {host.name: (image,) for host in hosts})
    members = {node.name for node in config.with_role(Role.ETCD)}
    holders = [session.fleet.hosts[each] for each in observed if each in members]
    try:
        session.deliver(software.versions, {h.name: (image,) for h in holders if h not in hosts})
    except LbforgeError:  # A member that is not well must not cost the snapshot.
        holders = hosts  # What the others have under the image's name is not verified.
    packed = pack(config, as_running(config, state, observed))
    # A host that cannot be listed refuses a name that it has by itself.
    listings = attempt_each(lambda host: on_host(session, host, image), holders)
    copies = [copy for found in listings if isinstance(found, list) for copy in found]
    require_free_name(session, name, copies + uploaded, packed.series, force=force)

    def save(host: Host) -> str:
        progress.host(host.name, f"saving {name}")
        member = observed[host.name].containers[etcd.NAME]
        return save_on(session, host, member, image, packed, name, replace=force)

    progress.phase("Taking an etcd snapshot")
    outcomes = dict(zip((host.name for host in hosts), attempt_each(save, hosts), strict=True))
    saved = {host: place for host, place in outcomes.items() if isinstance(place, str)}
    reasons = {**session.fleet.unreachable, **outcomes}
    failures = [
        str(reasons.get(node.name, f"{node.name}: etcd is not well"))
        for node in config.with_role(Role.ETCD)
        if node.name not in saved
    ]
    if not saved:
        raise LbforgeError("no etcd snapshot could be taken:", details=failures)
    for failure in failures:
        progress.warn(failure)
    return saved


def _best_members(session: Session, state: State, observed: Mapping[str, Deployed]) -> list[Host]:
    """The healthy ones, as one that is cut off has old data. Failing that, those that run."""
    clients = session.clients(state.keyring)
    soundness = examine(clients, session.fleet.hosts, voters(state), state.corrupt_members)
    for problem in soundness.problems():
        session.progress.warn(problem)
    running = [
        session.fleet.hosts[name]
        for name, seen in observed.items()
        if is_running(seen.containers.get(etcd.NAME)) and name not in soundness.odd
    ]
    verdicts = attempt_each(lambda host: clients.ailment(host, etcd.PROBE), running)
    healthy = [host for host, ailment in zip(running, verdicts, strict=True) if ailment is None]
    if running and not healthy:
        session.progress.warn("etcd has no quorum, so the snapshot may lack the latest writes")
    return healthy or running


def _copy_out(
    session: Session, host: Host, name: str, file: Path | None, bucket: Bucket | None
) -> list[str]:
    session.progress.phase(f"Copying the snapshot from {host.name}")
    places = []
    with spool() as copy:
        tasks.download(host, session.paths.snapshots, name, copy)
        try:
            Archive(copy).verify()
        except DamagedError as error:
            raise LbforgeError(f"the copy from {host.name} is damaged: {error.message}") from None
        if file:
            copy.seek(0)
            with replacing(file) as target:
                shutil.copyfileobj(copy, target)
            places.append(str(file))
        if bucket:
            bucket.upload(name, copy)
            places.append(f"{bucket}{name}")
    return places


def list_snapshots(
    config: ClusterConfig, transport: Transport, progress: Progress, bucket: Bucket | None
) -> tuple[list[Copy], list[str]]:
    """The copies, and why some places could not be asked."""
    guards.require_own_etcd(config)
    with open_session(config, transport, progress) as session:
        copies, gaps = on_hosts(session)
    try:
        copies += in_bucket(bucket) if bucket else ()
    except LbforgeError as error:
        gaps.append(error.message)
    return copies, gaps
