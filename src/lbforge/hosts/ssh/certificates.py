"""OpenSSH certificates, of users and of hosts."""

import base64
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    SSHCertificate,
    SSHCertificateType,
    load_ssh_public_identity,
)

SUFFIX = "-cert-v01@openssh.com"
RSA_SIGNATURES = ("rsa-sha2-512", "rsa-sha2-256")
_LAST_SECOND = 253402300799  # of the year 9999


def kind_of(blob: bytes) -> str:
    """The type that a public key or a certificate starts with."""
    return blob[4 : 4 + int.from_bytes(blob[:4])].decode(errors="replace")


def decoded(text: str) -> bytes:
    """Empty if it is not base64."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""


def blob_in(line: str) -> bytes:
    """Of `TYPE BASE64 [COMMENT]`; empty for any other text."""
    kind, data, *_ = [*line.split(), "", ""]
    blob = decoded(data)
    return blob if kind_of(blob) == kind else b""


@dataclass(frozen=True)
class Certificate:
    blob: bytes

    def fits(self, public_key: bytes) -> bool:
        """After its type and a nonce it repeats its key's fields, whatever the key's type."""
        wanted = kind_of(public_key).removesuffix("@openssh.com") + SUFFIX
        fields = _after_field(_after_field(self.blob))
        return kind_of(self.blob) == wanted and fields.startswith(_after_field(public_key))

    def authority(self) -> str | None:
        """The key that signed it, as `TYPE BASE64`, if the signature holds."""
        if (parsed := self._parsed()) is None:
            return None
        try:
            parsed.verify_cert_signature()
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return None
        return parsed.signature_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()

    def signature_kind(self, authority: bytes) -> str:
        """The signature comes last, after the key that made it."""
        return kind_of(self.blob.rpartition(authority)[2][4:])

    def fault(self, principal: str, purpose: SSHCertificateType) -> str | None:
        """Why it is no good for this user or host, as far as it says itself."""
        if (parsed := self._parsed()) is None:
            return None
        names = [name.decode(errors="replace") for name in parsed.valid_principals]
        is_host = purpose is SSHCertificateType.HOST
        if parsed.type is not purpose:
            return f"is not a {purpose.name.lower()} certificate"
        if time.time() >= parsed.valid_before:
            return f"expired at {_moment(parsed.valid_before)}"
        if time.time() < parsed.valid_after:
            return f"is not valid before {_moment(parsed.valid_after)}"
        if not any(fnmatchcase(principal, n) if is_host else principal == n for n in names):
            return f"is for {', '.join(names) or 'no principal'}, not for {principal}"
        if is_host and parsed.critical_options:
            return "has critical options"
        return None

    def _parsed(self) -> SSHCertificate | None:
        line = f"{kind_of(self.blob)} ".encode() + base64.b64encode(self.blob)
        try:
            parsed = load_ssh_public_identity(line)
        except (ValueError, UnsupportedAlgorithm):
            return None
        return parsed if isinstance(parsed, SSHCertificate) else None


def _after_field(blob: bytes) -> bytes:
    return blob[4 + int.from_bytes(blob[:4]) :]


def _moment(seconds: int) -> str:
    return f"{datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC):%Y-%m-%d %H:%M:%S} UTC"
