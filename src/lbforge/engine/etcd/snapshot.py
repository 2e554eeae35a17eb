"""Taking an etcd snapshot on one host, as before every rollout."""

import time
from collections.abc import Iterable

from lbforge.backup import attachments
from lbforge.backup.attachments import Attachments
from lbforge.backup.names import SUFFIX, rollout_name
from lbforge.cluster.connection import Session
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.snapshot_inputs import as_running, pack
from lbforge.errors import RefusedError
from lbforge.hosts.docker.containers import Container
from lbforge.hosts.docker.tasks import INPUT, run_with_input
from lbforge.hosts.errors import HostError
from lbforge.hosts.host import Host
from lbforge.plan.container import FILES_LABEL
from lbforge.services import backup, etcd
from lbforge.services.process import FILES


def take_snapshot(effects: Effects, names: Iterable[str]) -> str | None:
    """On the first of these hosts that can. Returns where it is, as HOST:PATH."""
    want, seen, session = effects.want, effects.seen, effects.observer.session
    if want.config.services.etcd.is_external:
        effects.progress.warn("etcd is external, so no snapshot is taken before this rollout")
        return None
    effects.progress.phase("Taking an etcd snapshot")
    name, image, failures = rollout_name(time.time()), want.cluster.images["agent"], []
    packed = pack(want.config, as_running(want.config, want.state, {**seen.leaving, **seen.known}))
    for host in map(effects.on, names):
        if not host.seen.runs(etcd.NAME):
            continue
        try:
            effects.deliver({host.name: (image,)})
            member = host.seen.containers[etcd.NAME]
            place = save_on(
                session, host.for_one_write(), member, image, packed, name, replace=True
            )
        except HostError as error:
            failures.append(str(error))
        else:
            effects.progress.note(f"etcd snapshot: {place}")
            return place
    raise RefusedError(
        "no etcd snapshot could be taken, so the rollout did not start:", details=failures
    )


def save_on(
    session: Session,
    host: Host,
    member: Container,
    image: str,
    packed: Attachments,
    name: str,
    *,
    replace: bool,
) -> str:
    """With the member's own certificate, which it is sure to accept. Returns HOST:PATH."""
    paths, seconds = session.paths, session.config.services.etcd.backup_config.timeout
    credentials = f"{paths.files}/{member['Config']['Labels'][FILES_LABEL]}"
    arguments = [str(etcd.CLIENT_PORT), FILES, f"{INPUT}/{attachments.FILE}", name, str(seconds)]
    run_with_input(
        host,
        "take an etcd snapshot",
        image,
        [*backup.COMMAND, "save", *arguments, "replace" if replace else "new"],
        [f"{credentials}:{FILES}:ro", f"{paths.snapshots}:{backup.SNAPSHOTS}"],
        {attachments.FILE: packed.dump()},
        # It may have to wait for a recurring one.
        2 * seconds + 90,
    )
    return f"{host.name}:{paths.snapshots}/{name}{SUFFIX}"
