"""A snapshot takes another's name only when asked to, and never another cluster's."""

from collections.abc import Sequence

from lbforge.backup.archive import Archive, DamagedError, Manifest
from lbforge.cluster.connection import Session
from lbforge.errors import RefusedError
from lbforge.phases.snapshots.places import Copy, spool


def require_free_name(
    session: Session, name: str, copies: Sequence[Copy], series: str, *, force: bool
) -> None:
    taken = [copy for copy in copies if copy.entry.name == name]
    if taken and not force:
        raise RefusedError(
            f"there is a snapshot {name} already, in these places:",
            details=[copy.place for copy in taken],
            hint="choose another --name, or pass --force to replace it",
        )
    writers = {copy.place: _manifest(session, copy) for copy in taken}
    # A copy that cannot be read may be ours on our own hosts; in a bucket it may be anyone's.
    foreign = [
        place
        for place, found in writers.items()
        if (found.series != series if found else place not in session.fleet.hosts)
    ]
    if foreign:
        raise RefusedError(
            f"this cluster did not write the snapshot {name} in these places:",
            details=foreign,
            hint="choose another --name, or delete that snapshot yourself",
        )


def _manifest(session: Session, copy: Copy) -> Manifest | None:
    if copy.place in session.fleet.hosts:
        return copy.manifest
    with spool() as file:
        copy.download(session, file)
        try:
            return Archive(file).manifest
        except DamagedError:
            return None
