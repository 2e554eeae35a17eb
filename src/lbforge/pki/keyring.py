"""All the secrets of one cluster."""

import base64
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from lbforge.pki.certificates import KeyPair, Subject, issue, new_authority, new_signing_key

Authority = Literal["kubernetes", "etcd", "front-proxy"]
AUTHORITIES: tuple[Authority, ...] = get_args(Authority)


@dataclass(frozen=True, repr=False)
class Keyring:
    authorities: dict[Authority, KeyPair]
    seed: str
    issued_at: datetime
    service_account_key: str
    encryption_key: str

    def ca(self, authority: Authority = "kubernetes") -> str:
        return self.authorities[authority].certificate

    def issue(self, subject: Subject, authority: Authority = "kubernetes") -> KeyPair:
        seed = f"{self.seed}/{authority}".encode()
        return issue(self.authorities[authority], subject, seed, self.issued_at)


class BlankKeyring(Keyring):
    """Stands in where a plan is only shown, and no file's content matters."""

    def __init__(self) -> None:
        blank = dict.fromkeys(AUTHORITIES, KeyPair("", ""))
        super().__init__(blank, "", datetime.fromtimestamp(0, UTC), "", "")

    def issue(self, subject: Subject, authority: Authority = "kubernetes") -> KeyPair:
        return self.authorities[authority]


def new_keyring() -> Keyring:
    now = datetime.now(UTC).replace(microsecond=0)
    return Keyring(
        authorities={name: new_authority(f"lbforge {name} CA", now) for name in AUTHORITIES},
        seed=secrets.token_hex(32),
        issued_at=now,
        service_account_key=new_signing_key(),
        encryption_key=base64.b64encode(secrets.token_bytes(32)).decode(),
    )
