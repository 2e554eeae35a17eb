"""Deciding whether a host's key is the right one."""

import base64
import hashlib
import hmac
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from paramiko import PKey

from lbforge.config.model import SshTarget
from lbforge.hosts.errors import HostKeyError

KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


def endpoint(target: SshTarget) -> str:
    return pin_name(target.address, target.port)


def pin_name(address: str, port: int) -> str:
    """A host's name in known_hosts and among the pins."""
    return address if port == 22 else f"[{address}]:{port}"


def fingerprint(key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


class HostKeyPolicy:
    """Trusts `host_key` in the file, else known_hosts, else the key pinned on first use."""

    def __init__(self, pins: Mapping[str, str], *, accept: Collection[str], strict: bool) -> None:
        self.pins = dict(pins)
        self._accept = {name.lower() for name in accept}
        self._strict = strict
        self._known, self._revoked = _read_known_hosts()

    def expected(self, target: SshTarget) -> tuple[list[str], str]:
        """The keys that the target may show, and where they come from."""
        if target.host_key:
            return [" ".join(target.host_key.split()[:2])], "host_key in the cluster file"
        name = endpoint(target)
        if known := [key for hosts, key in self._known if _names_host(hosts, name.lower())]:
            return known, "known_hosts"
        pinned = self.pins.get(name)
        return [pinned] if pinned else [], "the state file"

    def check(self, name: str, target: SshTarget, shown: PKey) -> None:
        key = _text(shown)
        if key in self._revoked:
            raise HostKeyError(f"{name}: its SSH host key is marked as revoked in known_hosts")
        expected, source = self.expected(target)
        pinned = source == "the state file"
        accepted = pinned and not self._accept.isdisjoint({name, target.address.lower()})
        if expected and key not in expected and not accepted:
            remedy = f"run again with --accept-host-key {name}" if pinned else f"correct {source}"
            raise HostKeyError(
                f"{name}: its SSH host key has changed",
                details=[
                    f"{source} has {', '.join(map(fingerprint, expected))}",
                    f"the host shows {fingerprint(key)}",
                ],
                hint=f"if you know why (a reinstall, say), {remedy}",
            )
        if not expected and self._strict and not accepted:
            raise HostKeyError(
                f"{name}: its SSH host key {fingerprint(key)} is not known",
                hint="--strict-host-keys needs it in known_hosts or as host_key in the file",
            )
        self.pins[endpoint(target)] = key


def _text(key: PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def _read_known_hosts() -> tuple[list[tuple[str, str]], set[str]]:
    """The host patterns with their keys, and the revoked keys.

    paramiko's reader knows no wildcards, keeps one key of a type for a host, and gives up at the
    first line that it cannot read.
    """
    known, revoked = [], set()
    for path in KNOWN_HOSTS:
        try:
            lines = Path(path).expanduser().read_text(errors="replace").splitlines()
        except OSError:
            continue
        for line in lines:
            match line.split():
                case ["@revoked", _, kind, blob, *_]:
                    revoked.add(f"{kind} {blob}")
                case [hosts, kind, blob, *_] if hosts[0] not in "#@" and _decoded(blob):
                    known.append((hosts, f"{kind} {blob}"))
    return known, revoked


def _names_host(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        salt, _, digest = hosts[3:].partition("|")
        return hmac.digest(_decoded(salt), name.encode(), "sha1") == _decoded(digest)
    # Brackets hold the address of a host with a port; they are not a character class.
    patterns = hosts.lower().replace("[", "[[]").split(",")
    matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _decoded(text: str) -> bytes:
    """Empty if it is not base64."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""
