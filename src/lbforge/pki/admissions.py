"""Who may use the cluster, and who may no longer. A restore does not turn this back."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Grant:
    """One kubeconfig that was handed out."""

    name: str
    user: str
    """As the API servers know it. No other grant has had it, or will."""
    role: str
    namespace: str | None
    granted: datetime
    expires: datetime
    revoked: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class RemovedHost:
    removals: int
    is_back: bool
    """Whether its name was added again."""


@dataclass(frozen=True, kw_only=True)
class Admissions:
    admins: tuple[str, ...] = ("kube-admin",)
    """The users of the administrator's kubeconfigs. All but the last are revoked."""
    grants: tuple[Grant, ...] = ()
    removed_hosts: dict[str, RemovedHost] = field(default_factory=dict)
