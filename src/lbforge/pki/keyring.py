"""All the secrets of one cluster."""

import base64
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from lbforge.errors import RefusedError
from lbforge.pki.certificates import (
    LIFETIME,
    KeyPair,
    Subject,
    issue,
    new_authority,
    new_signing_key,
)
from lbforge.pki.pem import earliest_expiry, key_id, lowest_authorities

Authority = Literal["kubernetes", "etcd", "front-proxy"]
AUTHORITIES: tuple[Authority, ...] = get_args(Authority)
RotationKind = Literal["certificates", "authorities", "encryption", "tokens"]


@dataclass(frozen=True, repr=False)
class Issuance:
    seed: str
    issued_at: datetime
    lifetime_seconds: int


@dataclass(frozen=True)
class Rotation:
    """One that has begun. The hosts may still be on the step before."""

    kind: RotationKind
    step: int = 1


@dataclass(frozen=True, repr=False)
class Keyring:
    authorities: dict[Authority, KeyPair]
    """Those that sign."""
    seed: str
    issued_at: datetime
    service_account_key: str
    encryption_key: str
    lifetime_seconds: int = int(LIFETIME.total_seconds())
    renewals: dict[str, Issuance] = field(default_factory=dict)
    """By process, for those whose certificates were rotated on their own."""
    other_authorities: dict[Authority, KeyPair] = field(default_factory=dict)
    """Trusted too during a rotation: first the next ones, then the last ones."""
    bridge: str = ""
    """The Kubernetes authority as signed by the one before it."""
    other_service_account_key: str = ""
    """Trusted too during a rotation: first the next one, then the last one."""
    encryption_key_name: str = "key1"
    other_encryption_keys: dict[str, str] = field(default_factory=dict)
    """By name. They only decrypt."""
    rotation: Rotation | None = None
    custom: bool = False
    """The authorities are the user's, and each certificate is followed by those above it."""
    supplied: dict[str, KeyPair] = field(default_factory=dict)
    """All certificates, by `slot_of`, where we do not have the keys of the user's authorities."""

    def ca(self, authority: Authority = "kubernetes") -> str:
        """All that are to be trusted."""
        other = self.other_authorities.get(authority)
        return self.authorities[authority].certificate + (other.certificate if other else "")

    def issuers(self, authority: Authority = "kubernetes") -> str:
        """Those whose clients are let in: not a company's root, if one below it signs for us."""
        return lowest_authorities(self.ca(authority)) if self.custom else self.ca(authority)

    def issue(self, subject: Subject, authority: Authority = "kubernetes") -> KeyPair:
        if self.supplied:
            if (pair := self.supplied.get(slot_of(subject, authority))) is None:
                raise RefusedError(
                    f"your {authority} authority has signed nothing for {subject.common_name}",
                    hint="see `lbforge plan`",
                )
            return pair
        seed, lifetime = f"{self.seed}/{authority}".encode(), timedelta(0, self.lifetime_seconds)
        return issue(self.authorities[authority], subject, seed, self.issued_at, lifetime)

    def signers(self) -> set[str]:
        """The ids of our keys whose certificates and tokens the API servers accept."""
        pairs = (each.get("kubernetes") for each in (self.authorities, self.other_authorities))
        keys = [self.service_account_key, self.other_service_account_key]
        return {key_id(key) for key in (*keys, *(pair.key for pair in pairs if pair)) if key}

    def of_process(self, name: str) -> "Keyring":
        renewal = self.renewals.get(name)
        return replace(self, **vars(renewal)) if renewal else self

    def authorities_expire(self) -> datetime:
        return min(earliest_expiry(pair.certificate) for pair in self.authorities.values())

    def expires(self) -> datetime:
        """Of what `issue` gives."""
        derived = self.issued_at + timedelta(seconds=self.lifetime_seconds)
        ends = (earliest_expiry(pair.certificate) for pair in self.supplied.values())
        return min(min(ends, default=derived), self.authorities_expire())

    def first_expiry(self) -> datetime:
        return min(each.expires() for each in (self, *map(self.of_process, self.renewals)))

    def needs_its_owner(self) -> bool:
        """Whether something has expired that only the user's authority can renew."""
        end = self.expires() if self.supplied else self.authorities_expire()
        return self.custom and end <= now()


class BlankKeyring(Keyring):
    """Stands in where a plan is only shown, and no file's content matters."""

    def __init__(self) -> None:
        blank = dict.fromkeys(AUTHORITIES, KeyPair("", ""))
        super().__init__(blank, "", datetime.fromtimestamp(0, UTC), "", "")

    def issue(self, subject: Subject, authority: Authority = "kubernetes") -> KeyPair:
        return self.authorities[authority]


def slot_of(subject: Subject, authority: Authority) -> str:
    """Clients of one name share a supplied certificate, to spare the user signing one per host."""
    slot = f"{authority}/{subject.common_name}"
    return f"{slot}@{subject.holder}" if subject.server_names else slot


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def new_issuance(lifetime: timedelta) -> Issuance:
    return Issuance(secrets.token_hex(32), now(), int(lifetime.total_seconds()))


def new_authorities(lifetime: timedelta) -> dict[Authority, KeyPair]:
    # Two that are trusted side by side must differ in name.
    tag = secrets.token_hex(4)
    return {n: new_authority(f"lbforge {n} CA {tag}", now(), lifetime) for n in AUTHORITIES}


def new_encryption_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def new_keyring(
    lifetime: timedelta = LIFETIME, authority_lifetime: timedelta = LIFETIME
) -> Keyring:
    return Keyring(
        authorities=new_authorities(authority_lifetime),
        service_account_key=new_signing_key(),
        encryption_key=new_encryption_key(),
        **vars(new_issuance(lifetime)),
    )
