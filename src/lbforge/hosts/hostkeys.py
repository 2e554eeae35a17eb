"""Deciding whether a host's key is the right one."""

import base64
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from paramiko import HostKeys, PKey, SSHException
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from lbforge.config.model import SshTarget
from lbforge.hosts.errors import HostKeyError

KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


def endpoint(target: SshTarget) -> str:
    """The target's name in known_hosts and among the pins."""
    return target.address if target.port == 22 else f"[{target.address}]:{target.port}"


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
        if known := self._known.lookup(endpoint(target)):
            return [_text(key) for key in known.values()], "known_hosts"
        pinned = self.pins.get(endpoint(target))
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


def _read_known_hosts() -> tuple[HostKeys, set[str]]:
    # HostKeys.load gives up at the first line it cannot read, such as a @cert-authority line.
    known, revoked = HostKeys(), set()
    for path in KNOWN_HOSTS:
        try:
            lines = Path(path).expanduser().read_text(errors="replace").splitlines()
        except OSError:
            continue
        for line in map(str.strip, lines):
            if line.startswith("@revoked"):
                revoked.add(" ".join(line.split()[2:4]))
            elif line and not line.startswith(("#", "@")):
                with suppress(InvalidHostKey, SSHException, ValueError):
                    entry = HostKeyEntry.from_line(line)
                    if entry and entry.key:
                        for name in entry.hostnames or ():
                            known.add(name, entry.key.get_name(), entry.key)
    return known, revoked
