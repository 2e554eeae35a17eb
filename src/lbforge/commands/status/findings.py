"""What `status` has to say of one thing, and what to do about it."""

from dataclasses import dataclass
from typing import Literal

Area = Literal[
    "operation",
    "host",
    "etcd",
    "api",
    "address",
    "dns",
    "network",
    "add-on",
    "snapshot",
    "certificate",
    "state",
    "unknown",
]
Severity = Literal["problem", "warning"]
UP = "run `lbforge up`"


@dataclass(frozen=True)
class Finding:
    area: Area
    message: str
    hint: str
    """Names the next command to run."""
    host: str | None = None
    severity: Severity = "problem"
    """A warning leaves the cluster healthy."""

    def __str__(self) -> str:
        return f"{self.host}: {self.message}" if self.host else self.message


def see_log(host: str, process: str) -> str:
    return f"see `lbforge logs {host} {process}`, then {UP}"
