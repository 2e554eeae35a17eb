"""The private keys to log in with."""

import getpass
import io
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import Agent, ECDSAKey, Ed25519Key, PKey, RSAKey, SSHException

from lbforge.config.model import SshTarget
from lbforge.errors import InputError

USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Credentials:
    """Reads each key once, so that a passphrase is asked for once."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str | None], PKey] = {}
        self._agent: Agent | None = None
        # One socket serves the agent, so logins that use it take turns.
        self.agent_lock = threading.Lock()

    def keys_for(self, name: str, target: SshTarget) -> list[PKey]:
        certificate = target.ssh_cert or (
            _read(target.ssh_cert_path) if target.ssh_cert_path else None
        )
        if target.ssh_agent_auth:
            if keys := self._agent_keys():
                return keys
            raise InputError(
                f"{name}: ssh_agent_auth is set, but no SSH agent offers a key",
                hint="check SSH_AUTH_SOCK and `ssh-add -l`",
            )
        if target.ssh_key:
            return [
                self._load(target.ssh_key.get_secret_value(), certificate, f"ssh_key of {name}")
            ]
        if target.ssh_key_path:
            return [self._load_file(target.ssh_key_path, certificate)]
        keys = self._agent_keys()
        for path in filter(Path.exists, (Path(usual).expanduser() for usual in USUAL_KEYS)):
            # With other keys at hand, a locked one is not worth a question.
            with suppress(InputError):
                keys.append(self._load_file(path, certificate, ask=not keys))
        if not keys:
            raise InputError(
                f"{name}: no usable SSH key in the agent or in ~/.ssh",
                hint="set ssh_key_path in the cluster file, or add a key with ssh-add",
            )
        return keys

    def close(self) -> None:
        if self._agent:
            self._agent.close()

    def _agent_keys(self) -> list[PKey]:
        try:
            self._agent = self._agent or Agent()
        except SSHException:
            return []
        return list(self._agent.get_keys())

    def _load_file(self, path: Path, certificate: str | None, *, ask: bool = True) -> PKey:
        beside = path.with_name(f"{path.name}-cert.pub")
        if certificate is None and beside.exists():
            certificate = _read(beside)
        return self._load(_read(path), certificate, str(path), ask=ask)

    def _load(self, text: str, certificate: str | None, origin: str, *, ask: bool = True) -> PKey:
        if (text, certificate) not in self._loaded:
            key = _parse(text, origin, ask=ask)
            if certificate:
                try:
                    key.load_certificate(certificate.strip())
                except (ValueError, SSHException) as error:
                    raise InputError(f"the certificate does not fit {origin}: {error}") from None
            self._loaded[text, certificate] = key
        return self._loaded[text, certificate]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the SSH key {path}: {error.strerror}") from None


def _parse(text: str, origin: str, *, ask: bool) -> PKey:
    # cryptography reads more formats than paramiko (PKCS#8, AES-GCM), so it goes first.
    openssh = "BEGIN OPENSSH" in text
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    try:
        try:
            key = load(text.encode(), None)
        except TypeError:
            if not (ask and sys.stdin.isatty()):
                raise InputError(
                    f"{origin} needs a passphrase, and there is no terminal to ask on",
                    hint="add it to an agent with ssh-add and set `ssh_agent_auth: true`",
                ) from None
            key = load(text.encode(), getpass.getpass(f"Passphrase for {origin}: ").encode())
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
    except (ValueError, TypeError, UnsupportedAlgorithm, SSHException):
        raise InputError(
            f"{origin} is not an RSA, ECDSA or Ed25519 private key, or the passphrase is wrong"
        ) from None
