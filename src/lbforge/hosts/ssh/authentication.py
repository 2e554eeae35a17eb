"""Showing sshd our keys, and saying why it took none."""

import logging
import time

from cryptography.hazmat.primitives.serialization import SSHCertificateType
from paramiko import AuthenticationException, BadAuthenticationType, Message, PKey

from lbforge.errors import InputError
from lbforge.hosts.errors import DroppedError, UnreachableError
from lbforge.hosts.ssh.agent import AgentError
from lbforge.hosts.ssh.certificates import RSA_SIGNATURES, SUFFIX, kind_of
from lbforge.hosts.ssh.credentials import Identity, Offer
from lbforge.hosts.ssh.known_hosts import fingerprint
from lbforge.hosts.ssh.routes import Route
from lbforge.hosts.ssh.transport import SshTransport

log = logging.getLogger(__name__)


class _Signer(PKey):
    """An identity in the form that paramiko logs in with."""

    public_blob = None

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.failure = ""

    def get_name(self) -> str:
        return kind_of(self.identity.blob)

    def asbytes(self) -> bytes:
        return self.identity.blob

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> Message:
        try:
            return Message(self.identity.sign(data, algorithm or self.get_name()))
        except AgentError as error:
            # Raising would end the connection, and with it the turn of the other keys.
            self.failure = f"the agent did not sign with {self.identity.origin}: {error}"
            return Message()


def authenticate(transport: SshTransport, route: Route, offer: Offer) -> None:
    tried: list[_Signer] = []
    further: list[str] = []
    offer = _permitted(route, offer)
    for identity in offer.identities:
        log.debug("%s: offering %s to log in as %s", route.name, _shown(identity), route.user)
        tried.append(_Signer(identity))
        asked = time.monotonic()
        try:
            further = transport.auth_publickey(route.user, tried[-1]) or further
        except BadAuthenticationType as error:
            if further:
                break
            raise UnreachableError(
                f"{route.name}: sshd takes no keys from {route.user}, only: "
                + (", ".join(filter(None, error.allowed_types)) or "nothing"),
                hint="set PubkeyAuthentication yes in its sshd_config",
            ) from None
        except AuthenticationException:
            if time.monotonic() - asked >= transport.auth_timeout:
                raise UnreachableError(f"{route.name}: sshd does not answer the login") from None
        if transport.is_authenticated():
            return
        if not transport.is_active() or (further and "publickey" not in further):
            break
    if further:
        raise UnreachableError(
            f"{route.name}: sshd took the key, and also wants: {', '.join(further)}",
            hint="lbforge logs in with keys alone; see AuthenticationMethods in its sshd_config",
        )
    if not transport.is_active() and not transport.end_reason:
        # PAM explains an expired account or a host that is still booting in this way.
        said = (transport.get_banner() or b"").decode(errors="replace").strip()
        raise DroppedError(
            f"{route.name}: the connection ended during the login of {route.user}",
            details=said.splitlines()[-3:],
        )
    raise _refusal(transport, route, offer, tried)


def _permitted(route: Route, offer: Offer) -> Offer:
    kept, passed_over = [], list(offer.passed_over)
    for identity in offer.identities:
        if keyword := _forbidding_keyword(route, identity.blob):
            reason = f"{identity.origin}: the SSH config's {keyword} forbids it"
            passed_over.append(InputError(reason))
        else:
            kept.append(identity)
    if not kept:
        details = (error.message for error in passed_over)
        raise UnreachableError(f"{route.name}: there is no key to log in with:", details=details)
    return Offer(kept, passed_over)


def _forbidding_keyword(route: Route, blob: bytes) -> str | None:
    kind = kind_of(blob)
    algorithms = [kind, *(kind.replace("ssh-rsa", name) for name in RSA_SIGNATURES)]
    if not route.rules.allowed("PubkeyAcceptedAlgorithms", algorithms):
        return "PubkeyAcceptedAlgorithms"
    if kind.startswith("ssh-rsa"):
        fields = Message(blob)
        for _ in range(3 if kind.endswith(SUFFIX) else 2):  # The type, any nonce, the exponent.
            fields.get_binary()
        if fields.get_mpint().bit_length() < route.rules.least_rsa_bits:
            return "RequiredRSASize"
    return None


def _refusal(
    transport: SshTransport, route: Route, offer: Offer, tried: list[_Signer]
) -> UnreachableError:
    causes = [signer.failure for signer in tried if signer.failure]
    for identity in (signer.identity for signer in tried):
        certificate = identity.certificate
        if fault := certificate and certificate.fault(route.user, SSHCertificateType.USER):
            causes.append(f"the certificate {identity.origin} {fault}")
    hint = "check the user and the key, and authorized_keys on the host"
    if any(signer.identity.certificate for signer in tried):
        hint = "check the certificate, and TrustedUserCAKeys in the host's sshd_config"
    if transport.end_reason:
        causes.append(
            f"it hung up after {len(tried)} of {len(offer.identities)}: {transport.end_reason}"
        )
        hint = "MaxAuthTries limits the tries; name the right key with ssh_key_path or IdentityFile"
    refused = f"{route.name}: sshd refused the key{'s' * (len(tried) > 1)} for user {route.user}"
    return UnreachableError(
        ": ".join(filter(None, [refused, "; ".join(causes)])),
        details=[
            *(f"offered {_shown(signer.identity)}" for signer in tried),
            *dict.fromkeys(f"not offered: {error.message}" for error in offer.passed_over),
        ],
        hint=hint,
    )


def _shown(identity: Identity) -> str:
    what = "certificate" if identity.certificate else fingerprint(identity.blob)
    return f"{identity.origin} ({what})"
