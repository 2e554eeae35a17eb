"""Deciding whether a host's key is the right one."""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.serialization import SSHCertificateType
from paramiko import PKey

from lbforge.hosts.certificates import SUFFIX, Certificate, decoded
from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.routes import Route

_IN_FILE, _KNOWN, _PINNED = "host_key in the cluster file", "known_hosts", "the state file"
_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"


class _Entry(NamedTuple):
    marker: str
    hosts: str
    key: str


def fingerprint(key: str | bytes) -> str:
    digest = hashlib.sha256(decoded(key.split()[1]) if isinstance(key, str) else key).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


class HostKeyPolicy:
    """Trusts `host_key` in the file, else known_hosts, else the key pinned on first use."""

    def __init__(self, pins: Mapping[str, str], *, accept: Collection[str], strict: bool) -> None:
        self.pins = dict(pins)
        self._accept = {name.lower() for name in accept}
        self._strict = strict
        self._entries, self._keys = cache(_read_known_hosts), cache(self._search)

    def ranked(self, route: Route, algorithms: Sequence[str]) -> list[str]:
        """First those for which the host would show something that can be verified."""
        known = {key.split()[0] for key in self._expected(route)[0]}
        if "ssh-rsa" in known:
            known |= {"rsa-sha2-512", "rsa-sha2-256"}
        certified = [a + SUFFIX for a in algorithms] if self._listed(route, _AUTHORITY) else []
        return sorted([*certified, *algorithms], key=lambda a: a.removesuffix(SUFFIX) not in known)

    def check(self, route: Route, shown: PKey) -> None:
        key = f"{shown.get_name()} {shown.get_base64()}"
        certificate = Certificate(shown.public_blob.key_blob) if shown.public_blob else None
        authority = certificate and certificate.authority()
        if not {key, authority}.isdisjoint(self._listed(route, _REVOKED)):
            raise HostKeyError(
                f"{route.name}: its SSH host key is marked as revoked in known_hosts"
            )
        expected, source = self._expected(route)
        doubts = []
        if certificate and authority in self._listed(route, _AUTHORITY):
            principal = re.sub(r"^\[(.*)\]:\d+$", r"\1", route.known_as)
            if fault := certificate.fault(principal, SSHCertificateType.HOST):
                doubts.append(f"its host certificate {fault}")
            elif source != _IN_FILE and not self._is_held_to_pin(route):
                expected = [key]
        if key not in expected and not (source == _PINNED and self._is_accepted(route)):
            if expected:
                raise HostKeyError(
                    f"{route.name}: its SSH host key has changed",
                    details=[
                        f"{source} has {', '.join(map(fingerprint, expected))}",
                        f"the host at {route.place} shows {fingerprint(key)}",
                        *doubts,
                    ],
                    hint=f"if you know why (a reinstall, say), {_remedy(route, source)}",
                )
            if self._strict:
                raise HostKeyError(
                    f"{route.name}: its SSH host key {fingerprint(key)} is not known",
                    details=doubts,
                    hint="--strict-host-keys needs it in known_hosts or as host_key in the file",
                )
        self.pins[route.pin] = key

    def _expected(self, route: Route) -> tuple[list[str], str]:
        """The keys that the host may show, and where they come from."""
        if route.stated and route.stated.host_key:
            return [" ".join(route.stated.host_key.split()[:2])], _IN_FILE
        if not self._is_held_to_pin(route) and (known := self._listed(route, "")):
            return known, _KNOWN
        return [self.pins[route.pin]] if route.pin in self.pins else [], _PINNED

    def _is_held_to_pin(self, route: Route) -> bool:
        """An alias may lead to another machine in another's SSH config, and be known there."""
        is_alias = route.known_as != route.pin
        return is_alias and route.pin in self.pins and not self._is_accepted(route)

    def _is_accepted(self, route: Route) -> bool:
        return bool(route.stated and self._accept & {route.name, route.stated.address})

    def _listed(self, route: Route, marker: str) -> list[str]:
        return [
            key
            for path in dict.fromkeys(route.known_hosts)
            for key in self._keys(path, marker, route.known_as.lower())
        ]

    def _search(self, path: str, marker: str, name: str) -> list[str]:
        return [
            entry.key
            for entry in self._entries(path)
            if entry.marker == marker and (marker == _REVOKED or _names_host(entry.hosts, name))
        ]


def _remedy(route: Route, source: str) -> str:
    if source != _PINNED:
        return f"correct {source}"
    if route.stated:
        return f"run again with --accept-host-key {route.name}"
    return "log in to it once with ssh, which puts the new key in known_hosts"


def _read_known_hosts(path: str) -> list[_Entry]:
    """paramiko's reader knows no wildcards or markers, keeps one key of a type for a host, and
    gives up at the first line that it cannot read.
    """
    try:
        lines = Path(os.path.expanduser(path)).read_text(errors="replace").splitlines()  # noqa: PTH111
    except OSError:
        return []
    entries = []
    for line in map(str.strip, lines):
        match line.split() if line.startswith("@") else ["", *line.split()]:
            case [marker, hosts, kind, blob, *_] if hosts[0] != "#" and decoded(blob):
                entries.append(_Entry(marker, hosts, f"{kind} {blob}"))
    return entries


def _names_host(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        salted, digest = _hashed(hosts)
        attempt = salted.copy()
        attempt.update(name.encode())
        return attempt.digest() == digest
    # Brackets hold the address of a host with a port; they are not a character class.
    patterns = hosts.lower().replace("[", "[[]").split(",")
    matching = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


@cache
def _hashed(hosts: str) -> tuple[hmac.HMAC, bytes]:
    """Each host is tried against each line. `hmac.digest` would switch threads every time."""
    salt, _, digest = hosts[3:].partition("|")
    return hmac.new(decoded(salt), digestmod="sha1"), decoded(digest)
