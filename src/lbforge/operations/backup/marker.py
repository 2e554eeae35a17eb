"""The mark of a restore that has begun: until it ends, members may hold different histories."""

from collections.abc import Mapping

from lbforge.errors import RefusedError
from lbforge.hosts import files
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed

_FILE = "restoring"


def mark(run: Run, snapshot: str) -> None:
    """With no name, it lifts the mark."""
    run.check_lock()
    tree = {_FILE: (snapshot.encode(), 0o600)}
    # Not the workers, which a second attempt can do without, and so might leave marked.
    names = {member.name for member in run.cluster.etcd_members}
    names |= {name for name in run.hosts if _FILE in run.observed[name].files}
    run_each(lambda name: files.write(run.hosts[name], run.cluster.paths.files, tree), names)


def require_no_restore(observed: Mapping[str, Observed]) -> None:
    for name, seen in observed.items():
        if snapshot := seen.files.get(_FILE, (b"",))[0].decode(errors="replace"):
            raise RefusedError(
                f"{name}: the restore of {snapshot} was interrupted",
                hint="run `lbforge etcd snapshot-restore` again",
            )
