"""`etcd snapshot-restore`. Run again after a kill, it starts over, and loses no data set aside."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from lbforge.backup.names import stamp
from lbforge.cluster import guards
from lbforge.cluster.certificates.directory import CertDirectory
from lbforge.cluster.connection import Trust, open_session
from lbforge.cluster.deliver import deliver
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.run import Run
from lbforge.cluster.state_copies import newest_copy, require_current
from lbforge.commands.access import working_grants
from lbforge.commands.etcd.opening import Snapshot, Source, opened
from lbforge.commands.etcd.restored_state import base_state, plan_restore, require_planes
from lbforge.commands.rotate import rotate
from lbforge.commands.up import Request, converge
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.paths import state_path
from lbforge.config.sections.addons import read_addons
from lbforge.engine.replace import write_files
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.apply import apply_all
from lbforge.kube.client import ApiError
from lbforge.parallel import run_each
from lbforge.phases.cleanup import remove_leftovers
from lbforge.phases.encryption.tokens import renew_token_secrets
from lbforge.phases.endpoint.claim import claim_endpoint
from lbforge.phases.membership.departures import warn_of_keys_left
from lbforge.phases.preflight.hosts import preflight
from lbforge.phases.restore import data, processes
from lbforge.phases.restore.marker import mark
from lbforge.phases.snapshots.uploads import require_safe_schedule
from lbforge.pki.keyring import Rotation
from lbforge.pki.rotation import finishing_command
from lbforge.plan.versions import check_containerd, check_etcd_flags
from lbforge.progress import Progress
from lbforge.services.api import access
from lbforge.services.system_images import etcd_shell_image
from lbforge.state.copies import newest
from lbforge.state.store import state_text, write_private


@dataclass(frozen=True)
class Restored:
    name: str
    created: int | None
    old_data: str
    dropped: list[str]
    """Hosts that the cluster had, and that the file does not list."""
    kubeconfig: Path


def restore_snapshot(
    config: ClusterConfig,
    trust: Trust,
    progress: Progress,
    source: Source,
    consent: Callable[[Snapshot, list[str]], None],
    *,
    use_local_state: bool = False,
    keep_access: bool = False,
    check_ports: bool = True,
    certificates: CertDirectory | None = None,
) -> Restored:
    """`consent` gets the snapshot and the hosts to be dropped, and raises to refuse."""
    guards.require_own_etcd(config)
    require_safe_schedule(config)
    read_addons(config)
    with open_session(config, trust, progress) as session:
        require_planes(session)
        with opened(session, source) as snapshot:
            local = session.stored_state()
            base = base_state(config, local, snapshot, use_local=use_local_state)
            dropped = sorted(base.hosts.keys() - {node.name for node in config.nodes})
            consent(snapshot, dropped)
            with cluster_lock(session, "etcd snapshot-restore") as lock:
                if session.stored_state() != local:
                    raise RefusedError("another run has changed the cluster meanwhile; try again")
                run = plan_restore(
                    session, base, snapshot, lock.check, certificates, keep_access=keep_access
                )
                if use_local_state and local:
                    require_current(session, local, run.observed)
                with closing(run.access.kube):
                    old_data = _phases(run, snapshot, check_ports)
    for name in dropped:
        progress.warn(f"{name} is not in the file, and is shut out but not cleaned")
        if base.hosts[name].roles != (Role.WORKER,):
            warn_of_keys_left(run, name)
    try:
        request = Request("up", trust, check_ports=False)
        outcome = converge(config, request, progress)
        if run.state.keyring.rotation == Rotation("encryption", 2):
            rotate(config, request, progress, "encryption")
    except (LbforgeError, KeyboardInterrupt) as error:
        raise _unfinished(run, error) from None
    return Restored(snapshot.name, snapshot.created, old_data, dropped, outcome.kubeconfig)


def _phases(run: Run, snapshot: Snapshot, check_ports: bool) -> str:
    check_containerd(run.config, run.cluster.versions.containerd, run.observed)
    check_etcd_flags(run.config, run.cluster.versions.etcd)
    remove_leftovers(run)
    preflight(run, check_ports=check_ports)
    claim_endpoint(run)
    holders = data.data_holders(run)
    _prepare(run, snapshot, holders)

    try:
        run_each(lambda host: write_files(run, host, []), run.hosts.values())
        mark(run, snapshot.name)
        _save_state(run)
        processes.stop_cluster(run)
        old_data = data.swap_data(run, holders)
        run.look_again(run.hosts)
        require_planes(run.session)
        publish_kit(run)
        processes.start_api(run)
        _catch_up(run, snapshot)
        mark(run, "")
    except LbforgeError as error:
        raise LbforgeError(
            error.message,
            details=[*error.details, *filter(None, [error.hint])],
            hint="the restore is not complete; run it again",
        ) from None
    try:
        processes.start_nodes(run)
    except (LbforgeError, KeyboardInterrupt) as error:
        raise _unfinished(run, error) from None
    return old_data


def _catch_up(run: Run, snapshot: Snapshot) -> None:
    """With the tokens and grants that came after the snapshot."""
    archived = snapshot.state or run.state
    if (old_key := archived.keyring.service_account_key) != run.state.keyring.service_account_key:
        renew_token_secrets(run, old_key)
    known = {grant.id for grant in archived.admissions.grants} if snapshot.state else set()
    for grant in (g for g in working_grants(run.state) if g.id not in known and not g.by_token):
        try:
            apply_all(run.access.kube, list(access.objects(grant).values()))
        except ApiError as error:  # The snapshot may lack its namespace.
            run.progress.warn(f"the access of {grant.name} was not restored: {error.message}")


def _prepare(run: Run, snapshot: Snapshot, holders: list[str]) -> None:
    """All that can be done while the cluster runs."""
    images = {n: {p.image for p in run.plans[n].processes.values()} for n in run.hosts}
    for name in holders:
        images[name].add(etcd_shell_image(run.cluster))
    deliver(run.session, run.cluster.versions, images)
    run.progress.phase("Building etcd's new data")
    try:
        data.build_data(run, snapshot.data)
    except LbforgeError as error:
        data.discard_data(run)
        raise RefusedError(
            error.message, details=error.details, hint="nothing was stopped or replaced"
        ) from None


def _save_state(run: Run) -> None:
    """The data that is set aside is of no use without the keys that it was written with."""
    path, local = state_path(run.config.path), run.session.stored_state()
    own = local if local and local.stage != "planned" else None
    last = newest([own, newest_copy(run.observed, run.state.cluster_id)])
    if last and (last.keyring, last.encryption) != (run.state.keyring, run.state.encryption):
        kept = path.with_suffix(f".before-restore-{stamp(time.time())}{path.suffix}")
        write_private(kept, state_text(last))
        run.progress.note(f"the keys change; those of the old data are kept in {kept}")
    run.stored = local
    run.save(replace(run.state, stage="formed", corrupt_members=()))


def _unfinished(run: Run, error: BaseException) -> LbforgeError:
    """A second restore would throw away what has been written since the first."""
    cause = error if isinstance(error, LbforgeError) else LbforgeError("interrupted")
    keyring = run.state.keyring
    then = f", and then `{finishing_command(keyring)}`" if keyring.rotation else ""
    return LbforgeError(
        f"the data is restored, but: {cause.message}",
        details=cause.details,
        hint=f"finish with `lbforge up`{then}",
    )
