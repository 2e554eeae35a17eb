"""Taking an etcd snapshot on one host, as before every rollout."""

import time

from lbforge.backup import kit
from lbforge.backup.kit import Kit
from lbforge.backup.names import SUFFIX, rollout_name
from lbforge.cluster import deliver
from lbforge.cluster.connection import Session
from lbforge.cluster.run import Run
from lbforge.engine.snapshot_inputs import as_running, pack
from lbforge.errors import RefusedError
from lbforge.hosts.docker.containers import Container
from lbforge.hosts.docker.tasks import INPUT, run_with_input
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.plan.container import FILES_LABEL
from lbforge.plan.diff import is_running
from lbforge.services import backup, etcd
from lbforge.services.process import FILES


def take_snapshot(run: Run) -> str | None:
    """Returns where it is, as HOST:PATH."""
    if run.config.services.etcd.is_external:
        run.progress.warn("etcd is external, so no snapshot is taken before this rollout")
        return None
    run.check_lock()
    run.progress.phase("Taking an etcd snapshot")
    name, image, failures = rollout_name(time.time()), run.cluster.images["agent"], []
    packed = pack(run.config, as_running(run.config, run.state, run.observed))
    for host in run.hosts.values():
        member = run.observed[host.name].containers.get(etcd.NAME)
        if member is None or not is_running(member):
            continue
        try:
            deliver.deliver(run.session, run.cluster.versions, {host.name: (image,)})
            place = save_on(run.session, host, member, image, packed, name, replace=True)
        except HostError as error:
            failures.append(str(error))
        else:
            run.progress.note(f"etcd snapshot: {place}")
            return place
    raise RefusedError(
        "no etcd snapshot could be taken, so the rollout did not start:", details=failures
    )


def save_on(
    session: Session,
    host: Host,
    member: Container,
    image: str,
    packed: Kit,
    name: str,
    *,
    replace: bool,
) -> str:
    """With the member's own certificate, which it is sure to accept. Returns HOST:PATH."""
    paths, seconds = session.paths, session.config.services.etcd.backup_config.timeout
    credentials = f"{paths.files}/{member['Config']['Labels'][FILES_LABEL]}"
    arguments = [str(etcd.CLIENT_PORT), FILES, f"{INPUT}/{kit.FILE}", name, str(seconds)]
    run_with_input(
        host,
        "take an etcd snapshot",
        image,
        [*backup.COMMAND, "save", *arguments, "replace" if replace else "new"],
        [f"{credentials}:{FILES}:ro", f"{paths.snapshots}:{backup.SNAPSHOTS}"],
        {kit.FILE: packed.dump()},
        # It may have to wait for a recurring one.
        2 * seconds + 90,
    )
    return f"{host.name}:{paths.snapshots}/{name}{SUFFIX}"
