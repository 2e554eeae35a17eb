"""Reading private keys, and asking for their passphrases."""

import getpass
import io
import sys
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import ECDSAKey, Ed25519Key, Message, PKey, RSAKey, SSHException

from lbforge.errors import InputError
from lbforge.hosts.ssh.certificates import blob_in, decoded

_OPENSSH_MAGIC = b"openssh-key-v1\0"
_USE_AN_AGENT = "add it to an SSH agent with ssh-add"

# By the key's text. They last for the process, as one command may connect more than once.
_opened: dict[str, PKey] = {}
_declined: set[str] = set()


class LockedError(InputError):
    """The key needs a passphrase that was not given."""


def read(path: Path, what: str = "key") -> str:
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the SSH {what} {path}: {error.strerror}") from None


def public_part(text: str) -> bytes:
    """Of a public key, or of a private one in OpenSSH's format, locked or not. Else empty."""
    body = decoded("".join(line.strip() for line in text.splitlines() if "-----" not in line))
    if not body.startswith(_OPENSSH_MAGIC):
        return blob_in(text)
    fields = Message(body.removeprefix(_OPENSSH_MAGIC))
    for _ in ("cipher", "derivation", "its options"):
        fields.get_binary()
    fields.get_int()
    return fields.get_binary()


def private_key(text: str, origin: str, *, ask: bool) -> PKey:
    if text not in _opened:
        try:
            _opened[text] = _parse(text, None)
        except TypeError:
            _opened[text] = _unlock(text, origin, ask=ask)
        except (ValueError, UnsupportedAlgorithm, SSHException):
            raise _unusable(text, origin) from None
    return _opened[text]


def _unlock(text: str, origin: str, *, ask: bool) -> PKey:
    if not (sys.stdin and sys.stdin.isatty()):
        raise LockedError(
            f"{origin} needs a passphrase, and there is no terminal to ask on", hint=_USE_AN_AGENT
        )
    try:
        passphrase = ask and text not in _declined and getpass.getpass(f"Passphrase for {origin}: ")
    except EOFError:
        passphrase = ""
    if not passphrase:
        if ask:
            _declined.add(text)
        raise LockedError(f"{origin} needs a passphrase", hint=_USE_AN_AGENT)
    try:
        return _parse(text, passphrase.encode())
    except (UnsupportedAlgorithm, SSHException):
        raise _unusable(text, origin) from None
    except (ValueError, TypeError):
        raise InputError(f"{origin}: the passphrase is wrong") from None


def _parse(text: str, passphrase: bytes | None) -> PKey:
    """Raises TypeError if it is locked."""
    # cryptography reads more formats than paramiko (PKCS#8, AES-GCM), so it goes first.
    openssh = "BEGIN OPENSSH" in text
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    key = load(text.encode(), passphrase)
    plain = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    ).decode()
    kind = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    classes: dict[bytes, type[PKey]] = {b"ssh-rsa": RSAKey, b"ssh-ed25519": Ed25519Key}
    return classes.get(kind.split()[0], ECDSAKey).from_private_key(io.StringIO(plain))


def _unusable(text: str, origin: str) -> InputError:
    if blob_in(text):
        return InputError(f"{origin} is a public key, and no SSH agent holds its private key")
    if text.startswith("PuTTY-User-Key-File"):
        return InputError(f"{origin} is in PuTTY's format", hint="export it as an OpenSSH key")
    return InputError(
        f"{origin} is not an RSA, ECDSA or Ed25519 private key that lbforge can read",
        hint=f"if ssh can use it, {_USE_AN_AGENT}",
    )
