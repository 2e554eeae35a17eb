"""Judging certificates that someone else has issued."""

import ipaddress
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lbforge.pki.certificates import KeyPair, Subject
from lbforge.pki.pem import certificates_in, is_issued_by, load_key
from lbforge.pki.tls import client_context, load_key_pair


def misfits(
    subject: Subject, found: x509.Certificate | x509.CertificateSigningRequest
) -> list[str]:
    """Why it cannot stand for the subject. A CA may add to a name, but not a privilege."""
    faults = []
    if subject.client:
        names, groups = (
            [str(part.value) for part in found.subject.get_attributes_for_oid(oid)]
            for oid in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
        )
        privileged = {group for group in groups if group.startswith(("system:", "lbforge:"))}
        privileged -= {*subject.tags}
        if names != [subject.common_name] or privileged != {subject.group} - {None}:
            wanted = f"CN={subject.common_name}" + (f",O={subject.group}" if subject.group else "")
            faults.append(f"its subject is {found.subject.rfc4514_string()}, and must be {wanted}")
    covered = _alternative_names(found)
    if lacking := [n for n in dict.fromkeys(subject.server_names) if not _covers(covered, n)]:
        faults.append(f"its subject alternative names lack {', '.join(lacking)}")
    return faults


def pair_faults(trusted: str, pair: KeyPair, subject: Subject, at: datetime) -> list[str]:
    chain = certificates_in(pair.certificate)
    faults = [*misfits(subject, chain[0]), *_usage_faults(chain[0], subject)]
    faults += [fault for certificate in chain for fault in _date_faults(certificate, at)]
    if chain[0].public_key() != load_key(pair.key).public_key():
        faults.append("it is not the certificate of its key")
    if not is_trusted(trusted, pair):
        names = " or ".join(ca.subject.rfc4514_string() for ca in certificates_in(trusted))
        faults.append(
            f"it is signed by {chain[0].issuer.rfc4514_string()}, and not by the key of {names}; "
            "append any intermediate authority in between to it"
        )
    return faults or _handshake_faults(trusted, pair, subject)


def authority_faults(bundle: str, at: datetime) -> Iterator[str]:
    certificates = certificates_in(bundle)
    for certificate in certificates:
        name, constraints = certificate.subject.rfc4514_string(), None
        with suppress(x509.ExtensionNotFound):
            constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
        if not (constraints and constraints.value.ca):
            yield f"{name} is not an authority: it lacks basicConstraints CA:TRUE"
        # HAProxy, and many a client in a pod, trust nothing short of a root.
        elif not any(is_issued_by(certificate, other) for other in certificates):
            yield f"it does not end in a root; append {certificate.issuer.rfc4514_string()}"
        yield from _date_faults(certificate, at)


def is_trusted(trusted: str, pair: KeyPair) -> bool:
    """By signatures alone, whatever the dates."""
    chain = certificates_in(pair.certificate)
    return any(is_issued_by(own, ca) for own in chain for ca in certificates_in(trusted))


def _date_faults(certificate: x509.Certificate, at: datetime) -> Iterator[str]:
    name = certificate.subject.rfc4514_string()
    if (end := certificate.not_valid_after_utc) <= at:
        yield f"{name} expired on {end:%Y-%m-%d at %H:%M} UTC"
    if (start := certificate.not_valid_before_utc) > at:
        yield f"{name} is not valid until {start:%Y-%m-%d at %H:%M} UTC"


def _usage_faults(certificate: x509.Certificate, subject: Subject) -> Iterator[str]:
    with suppress(x509.ExtensionNotFound):  # One that lists no usages has them all.
        usages = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        if subject.client and ExtendedKeyUsageOID.CLIENT_AUTH not in usages:
            yield "its extended key usage lacks clientAuth"
        if subject.server_names and ExtendedKeyUsageOID.SERVER_AUTH not in usages:
            yield "its extended key usage lacks serverAuth"
    with suppress(x509.ExtensionNotFound):
        if certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca:
            yield "it is an authority (CA:TRUE), so its host could issue any identity"


def _handshake_faults(trusted: str, pair: KeyPair, subject: Subject) -> list[str]:
    """OpenSSL knows the rest: weak keys and digests, path lengths and name constraints."""
    try:
        client, server = client_context(trusted, pair), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_key_pair(server, pair)
        client.check_hostname = False
        if not subject.server_names:
            client.verify_mode = ssl.CERT_NONE
        if subject.client:
            server.load_verify_locations(cadata=trusted)
            server.verify_mode = ssl.CERT_REQUIRED
            server.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        for end in (client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        reason = getattr(error, "verify_message", None) or str(error.reason).replace("_", " ")
        return [f"TLS refuses it: {reason.lower()}"]
    return []


def _alternative_names(found: x509.Certificate | x509.CertificateSigningRequest) -> set[str]:
    try:
        names = found.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return set()
    dns = (f"DNS:{name.lower()}" for name in names.get_values_for_type(x509.DNSName))
    return {*dns, *map(str, names.get_values_for_type(x509.IPAddress))}


def _covers(covered: set[str], name: str) -> bool:
    try:
        return str(ipaddress.ip_address(name)) in covered
    except ValueError:
        wildcard = re.sub(r"^[^.]+\.", "*.", name)
        return not covered.isdisjoint(f"DNS:{each.lower()}" for each in (name, wildcard))
