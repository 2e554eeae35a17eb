"""Deciding whether a host's key is the right one."""

import re
from collections.abc import Collection, Mapping, Sequence

from cryptography.hazmat.primitives.serialization import SSHCertificateType
from paramiko import PKey

from lbforge.hosts.errors import HostKeyError
from lbforge.hosts.ssh.certificates import RSA_SIGNATURES, SUFFIX, Certificate, blob_in
from lbforge.hosts.ssh.known_hosts import (
    Known,
    KnownHosts,
    fingerprint,
    is_among,
    is_revoked_by,
    key_line,
)
from lbforge.hosts.ssh.routes import Route, pin_name

_IN_FILE, _KNOWN, _PINNED = "host_key in the cluster file", "known_hosts", "the state file"


class HostKeyPolicy:
    """Trusts `host_key` in the file, else known_hosts, else the key pinned on first use."""

    def __init__(self, pins: Mapping[str, str], *, accept: Collection[str], strict: bool) -> None:
        self.pins = dict(pins)
        self._accept = {name.lower() for name in accept}
        self._strict = strict
        self._known_hosts = KnownHosts()

    def ranked(self, route: Route, algorithms: Sequence[str]) -> list[str]:
        """First those for which the host would show something that can be verified."""
        known = self._known_hosts.about(route, route.known_as, "ORDER")
        pinned = self._pin(route) if self._is_held_to_pin(route) else []
        keys = _stated(route) or pinned or known.keys or self._pin(route)
        kinds = {key.split()[0] for key in keys}
        if "ssh-rsa" in kinds:
            kinds |= {*RSA_SIGNATURES}
        # A revocation may name only the certificate or its authority.
        wants_certificate = bool(known.authorities or known.revoked or route.rules.revoked_keys)
        supported = [*(name + SUFFIX for name in algorithms), *algorithms]
        return sorted(
            route.rules.allowed("HostKeyAlgorithms", supported),
            key=lambda a: (
                a.removesuffix(SUFFIX) not in kinds,
                a.endswith(SUFFIX) != wants_certificate,
            ),
        )

    def check(self, route: Route, shown: PKey, address: str | None = None) -> None:
        """`address` is the one that was reached, if there is no proxy on the way."""
        key = key_line(shown.asbytes())
        certificate = Certificate(shown.public_blob.key_blob) if shown.public_blob else None
        blob = certificate.blob if certificate else shown.asbytes()
        known = self._known_hosts.about(route, route.known_as, "HOSTNAME", blob)
        _require_sound(route, shown, certificate, known)
        is_certified, doubts = _certification(route, certificate, known)

        if stated := _stated(route):
            _require_among(route, key, stated, _IN_FILE, doubts)
        else:
            is_vouched_for = is_certified or key in known.keys
            if not (is_vouched_for or known.keys or known.authorities):
                is_vouched_for = self._is_known_without_port(route, certificate, key, blob)
            if not is_certified:
                # Held to its pin, the host shows that type of key; known_hosts may have another.
                alike = [other for other in known.keys if other.split()[0] == shown.get_name()]
                expected = alike if self._is_held_to_pin(route) else known.keys
                _require_among(route, key, expected, _KNOWN, doubts)
            if self._is_held_to_pin(route) or not (is_vouched_for or self._is_accepted(route)):
                _require_among(route, key, self._pin(route), _PINNED, doubts)
            if route.rules.strict_because and not is_vouched_for:
                raise _unknown(route, key, f"the SSH config's {route.rules.strict_because}", doubts)
            if self._strict and not (is_vouched_for or self._pin(route)):
                raise _unknown(route, key, "--strict-host-keys", doubts)
            if address and route.rules.checks_address and not is_certified:
                name = pin_name(address, route.port)
                there = self._known_hosts.about(route, name, "ADDRESS", blob).keys
                _require_among(route, key, there, f"{_KNOWN} for {name} (CheckHostIP)", doubts)
        self.pins[route.pin] = key

    def _is_known_without_port(
        self, route: Route, certificate: Certificate | None, key: str, blob: bytes
    ) -> bool:
        """As in ssh, an entry with no port may vouch for a host, but never speaks against one."""
        if route.port == 22 or route.known_as != pin_name(route.hostname, route.port):
            return False
        known = self._known_hosts.about(route, route.hostname, "HOSTNAME", blob)
        signer = certificate and certificate.authority()
        if is_among(known.revoked, [blob_in(each) for each in (key, signer) if each]):
            return False
        return key in known.keys or _certification(route, certificate, known)[0]

    def _pin(self, route: Route) -> list[str]:
        return [self.pins[route.pin]] if route.pin in self.pins else []

    def _is_held_to_pin(self, route: Route) -> bool:
        """An alias may lead to another machine in another's SSH config, and be known there."""
        is_alias = route.known_as != route.pin
        return is_alias and route.pin in self.pins and not self._is_accepted(route)

    def _is_accepted(self, route: Route) -> bool:
        return bool(route.stated and self._accept & {route.name, route.stated.address})


def _stated(route: Route) -> list[str]:
    key = route.stated and route.stated.host_key
    return [" ".join(key.split()[:2])] if key else []


def _require_sound(
    route: Route, shown: PKey, certificate: Certificate | None, known: Known
) -> None:
    """Nothing that vouches for a key outweighs these."""
    its = f"{route.name}: its SSH host key"
    authority = certificate and certificate.authority()
    keys = [shown.asbytes(), *([blob_in(authority)] if authority else [])]
    if is_among(known.revoked, keys):
        raise HostKeyError(f"{its} is marked as revoked in known_hosts")
    for path in route.rules.revoked_keys:
        if is_revoked_by(route, path, certificate.blob if certificate else keys[0], keys):
            raise HostKeyError(f"{its} is revoked by {path} (RevokedHostKeys)")
    if shown.get_name() == "ssh-rsa" and shown.get_bits() < (least := route.rules.least_rsa_bits):
        raise HostKeyError(f"{its} has {shown.get_bits()} bits, and RequiredRSASize is {least}")


def _certification(
    route: Route, certificate: Certificate | None, known: Known
) -> tuple[bool, list[str]]:
    """Whether a trusted authority vouches for the host, and if it only seems to, why."""
    authority = certificate and certificate.authority()
    if not certificate or not authority or authority not in known.authorities:
        return False, []
    principal = re.sub(r"^\[(.*)\]:\d+$", r"\1", route.known_as)
    fault = certificate.fault(principal, SSHCertificateType.HOST)
    signature = certificate.signature_kind(blob_in(authority))
    if not route.rules.allowed("CASignatureAlgorithms", [signature]):
        fault = f"is signed with {signature}, which CASignatureAlgorithms does not allow"
    return not fault, [f"its host certificate {fault}"] if fault else []


def _require_among(
    route: Route, key: str, expected: list[str], source: str, doubts: list[str]
) -> None:
    if expected and key not in expected:
        raise HostKeyError(
            f"{route.name}: its SSH host key has changed",
            details=[
                f"{source} has {', '.join(map(fingerprint, expected))}",
                f"the host at {route.place} shows {fingerprint(key)}",
                *doubts,
            ],
            hint=f"if you know why (a reinstall, say), {_remedy(route, source)}",
        )


def _unknown(route: Route, key: str, demand: str, doubts: list[str]) -> HostKeyError:
    return HostKeyError(
        f"{route.name}: its SSH host key {fingerprint(key)} is not known",
        details=doubts,
        hint=f"{demand} needs it in known_hosts or as host_key in the file",
    )


def _remedy(route: Route, source: str) -> str:
    if source != _PINNED:
        return f"correct {source}"
    if route.stated:
        return f"run again with --accept-host-key {route.name}"
    return "log in to it once with ssh, which puts the new key in known_hosts"
