"""The recurring snapshots in a bucket, to which every etcd host writes under the same names."""

from pathlib import Path

from lbforge.backup.names import RECURRING, SUFFIX, expired_recurring, is_of_series
from lbforge.backup.s3.bucket import Bucket
from lbforge.backup.s3.server import DeniedError
from lbforge.errors import LbforgeError


def keep_in_bucket(bucket: Bucket, path: Path, series: str, retention: int) -> list[str]:
    """Only once it has this snapshot do older ones go. Returns why some of those had to stay."""
    stored = {entry.file: entry for entry in bucket.entries()}
    if not stored.pop(path.name, None):
        try:
            with path.open("rb") as source:
                bucket.upload(path.name, source)
        except LbforgeError:
            # The host that finishes first aborts the others' uploads, and a lock may keep its copy.
            if path.name not in (entry.file for entry in bucket.entries()):
                raise
    bucket.abort_uploads(
        RECURRING,
        lambda file: file <= path.name and is_of_series(file.removesuffix(SUFFIX), series),
    )
    refusals = []
    for entry in expired_recurring(stored.values(), series, retention - 1):
        try:
            bucket.delete(entry.file)
        except DeniedError as error:  # A lock, or keys that may not delete: the owner's choice.
            refusals.append(error.message)
    return refusals
