"""Recurring snapshots. What is due is read from the directory, never remembered."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from lbforge.backup.attachments import Attachments
from lbforge.backup.directory import Directory
from lbforge.backup.names import SUFFIX, expired_recurring, recurring_name
from lbforge.backup.s3.bucket import Bucket


@dataclass(frozen=True)
class Schedule:
    interval_seconds: int
    retention: int
    timeout: int
    recipients: list[str]
    bucket: Bucket | None

    @classmethod
    def load(cls, raw: dict[str, Any]) -> Self:
        bucket = raw["bucket"] and Bucket(**raw["bucket"])
        return cls(
            raw["interval_seconds"], raw["retention"], raw["timeout"], raw["recipients"], bucket
        )

    def keep(
        self,
        directory: Directory,
        attachments: Attachments,
        take: Callable[[], Iterable[bytes]],
        now: float,
    ) -> str:
        """See to it that this interval has its snapshot. Only then do older ones go."""
        name = recurring_name(attachments.series, self.interval_seconds, now)
        file = f"{name}{SUFFIX}"
        present = directory.manifest(file)
        # One from before encryption was turned on must not reach the bucket.
        if present is None or present.recipients != attachments.recipients:
            directory.save(name, attachments, take(), now, replace=True)
        others = (entry for entry in directory.entries() if entry.file != file)
        for entry in expired_recurring(others, attachments.series, self.retention - 1):
            directory.delete(entry.file)
        return name
