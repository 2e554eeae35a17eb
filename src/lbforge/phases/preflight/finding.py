"""Something on a host that is in the cluster's way."""

from typing import NamedTuple


class Finding(NamedTuple):
    """It stops a host from joining. On one that has joined, it is a warning."""

    text: str
    command: str = ""
    """For root on that host."""
    afterwards: str = ""

    def __str__(self) -> str:
        remedy = f"; run `{self.command}`" if self.command else ""
        return self.text + remedy + (f", {self.afterwards}" if self.afterwards else "")
