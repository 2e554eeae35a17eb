"""`cert generate-csr`: keys and signing requests for the user's own authority."""

from contextlib import suppress
from dataclasses import dataclass, field

from cryptography import x509

from lbforge.cluster.certificates.adopt import require_known_endpoint
from lbforge.cluster.certificates.directory import CERTIFICATE, KEY, REQUEST, CertDirectory
from lbforge.cluster.connection import Transport, open_session
from lbforge.cluster.desired.state import describe_cluster, desired_state, imagine_cluster
from lbforge.config.model import ClusterConfig
from lbforge.config.parse.values import as_ip
from lbforge.errors import InputError, LbforgeError, RefusedError
from lbforge.pki.certificates import new_key, signing_request
from lbforge.pki.keyring import Authority, now
from lbforge.pki.pem import certificates_in, load_key
from lbforge.pki.validation import misfits
from lbforge.plan.expiry import WARNING_PERIOD
from lbforge.plan.identities import Identity, identities
from lbforge.progress import Progress
from lbforge.services.cluster import Cluster
from lbforge.state.ownership import own_state
from lbforge.state.store import write_private


@dataclass(frozen=True)
class Requested:
    name: str
    authority: Authority
    signed: bool
    """Whether the directory has a certificate with its key and its names that will last."""
    written: list[str] = field(default_factory=list)


def generate_requests(
    config: ClusterConfig, transport: Transport, progress: Progress, directory: CertDirectory
) -> list[Requested]:
    require_known_endpoint(config)
    needed = identities(_addressed_cluster(config, transport, progress))
    # All is read first, so that a damaged file stops it before it writes.
    keys = {each.name: _existing_key(directory, each.name) for each in needed}
    try:
        directory.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the directory {directory.path}: {error.strerror}") from None
    return [_request(directory, each, keys[each.name]) for each in needed]


def _addressed_cluster(config: ClusterConfig, transport: Transport, progress: Progress) -> Cluster:
    """Asks the hosts only for the addresses behind names, which they alone can tell."""
    stored = own_state(config)
    cluster = imagine_cluster(config, stored)
    if all(as_ip(member.ip) for member in cluster.members):
        return cluster
    with open_session(config, transport, progress) as session:
        cluster = describe_cluster(session, desired_state(session, stored, refresh=False))
        if unknown := [member.name for member in cluster.members if not as_ip(member.ip)]:
            raise RefusedError(
                f"certificates name each host's IP address, and that of {', '.join(unknown)} "
                "is not known",
                details=dict.fromkeys(map(str, session.fleet.unreachable.values())),
                hint="give it as internal_address",
            )
        return cluster


def _existing_key(directory: CertDirectory, name: str) -> str | None:
    if directory.has(name, CERTIFICATE) and not directory.has(name, KEY):
        raise InputError(
            f"{directory.path} has {name}{CERTIFICATE} without {name}{KEY}",
            hint="put the key back, or delete the certificate to get a new key",
        )
    return directory.key(name) if directory.has(name, KEY) else None


def _request(directory: CertDirectory, identity: Identity, key: str | None) -> Requested:
    name, written = identity.name, []
    if key is None:
        key = new_key()
        written.append(f"{name}{KEY}")
        write_private(directory.path / written[-1], key)
    public, asked, signed = load_key(key).public_key(), False, False
    with suppress(LbforgeError, ValueError, x509.InvalidVersion):
        request = x509.load_pem_x509_csr(directory.request(name).encode())
        asked = request.public_key() == public and not misfits(identity.subject, request)
    with suppress(LbforgeError):
        certificate = certificates_in(directory.certificates(name))[0]
        fits = certificate.public_key() == public and not misfits(identity.subject, certificate)
        signed = fits and certificate.not_valid_after_utc > now() + WARNING_PERIOD
    if not asked:
        written.append(f"{name}{REQUEST}")
        write_private(directory.path / written[-1], signing_request(identity.subject, key))
    return Requested(name, identity.authority, signed, written)
