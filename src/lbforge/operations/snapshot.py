"""The etcd snapshot that precedes every rollout."""

from datetime import UTC, datetime

from lbforge.errors import RefusedError
from lbforge.hosts import containers
from lbforge.hosts.errors import HostError
from lbforge.operations.run import Run
from lbforge.plan.container import FILES_LABEL
from lbforge.plan.diff import is_running
from lbforge.services import etcd
from lbforge.services.process import FILES

KEPT = 5
# However many there are: a pipeline that retries must not push out the last good one.
KEPT_MINUTES = 24 * 60
SNAPSHOT_SECONDS = 600
# etcdctl writes NAME.part and renames it, so a failure leaves the older snapshots as they are.
_SCRIPT = f"""
umask 077
cd /snapshots && chmod 700 . || exit
etcdctl --command-timeout={SNAPSHOT_SECONDS}s snapshot save "$0" || {{ rm -f "$0.part"; exit 1; }}
find . -name 'before-rollout-*.db' | sort -r | tail -n +{KEPT + 1} | while read -r old; do
    find "$old" -mmin +{KEPT_MINUTES} -delete
done
"""


def take_snapshot(run: Run) -> str:
    """Returns where it is, as HOST:PATH."""
    run.progress.phase("Taking an etcd snapshot")
    name = f"before-rollout-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db"
    paths, failures = run.cluster.paths, []
    for host in run.hosts.values():
        member = run.observed[host.name].containers.get(etcd.NAME)
        if member is None or not is_running(member):
            continue
        credentials = f"{paths.files}/{member['Config']['Labels'][FILES_LABEL]}"
        try:
            containers.run_task(
                host,
                "take an etcd snapshot",
                member["Image"],
                ["env", *etcd.ETCDCTL_ENVIRONMENT, "sh", "-c", _SCRIPT, name],
                SNAPSHOT_SECONDS + 30,
                Binds=[f"{credentials}:{FILES}:ro", f"{paths.snapshots}:/snapshots"],
            )
        except HostError as error:
            failures.append(str(error))
        else:
            place = f"{host.name}:{paths.snapshots}/{name}"
            run.progress.note(f"etcd snapshot: {place}")
            return place
    raise RefusedError(
        "no etcd snapshot could be taken, so the rollout did not start:", details=failures
    )
