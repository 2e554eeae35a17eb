"""Who may use the cluster, and who may no longer. A restore does not turn this back."""

import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

ADMIN = "admin"
FIRST_ADMIN = "kube-admin"


@dataclass(frozen=True, kw_only=True)
class Grant:
    """One kubeconfig that was handed out."""

    name: str
    id: str
    """Part of its user's name, so that no later grant can revive it."""
    by_token: bool = False
    """A ServiceAccount's token stands in where lbforge cannot sign a certificate."""
    signer: str
    """The id of the key that signed it."""
    role: str
    namespace: str | None
    expires: datetime
    revoked: bool = False

    def works(self, at: datetime, signers: Collection[str]) -> bool:
        return not self.revoked and at < self.expires and self.signer in signers


@dataclass(frozen=True, kw_only=True)
class Admissions:
    admins: tuple[str, ...] = (FIRST_ADMIN,)
    """The users of the administrator's kubeconfigs. All but the last are revoked."""
    grants: tuple[Grant, ...] = ()
    removals: dict[str, int] = field(default_factory=dict)
    """How often a host of each name has left the cluster."""

    def tenure(self, host: str) -> int:
        """Its certificates name this, which tells them from those of a namesake that left."""
        return self.removals.get(host, 0) + 1

    def without_hosts(self, names: Iterable[str]) -> "Admissions":
        return replace(self, removals=self.removals | {name: self.tenure(name) for name in names})

    def without_access(self, names: Collection[str]) -> "Admissions":
        successor = (f"{FIRST_ADMIN}-{new_id()}",) if ADMIN in names else ()
        grants = (replace(g, revoked=True) if g.name in names else g for g in self.grants)
        return replace(self, admins=self.admins + successor, grants=tuple(grants))


def new_id() -> str:
    return secrets.token_hex(6)
