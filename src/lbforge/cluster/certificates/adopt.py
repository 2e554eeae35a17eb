"""Fitting a state's keyring to the cluster that a run wants. Changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from lbforge.cluster.certificates.directory import CERTIFICATE, KEY, CertDirectory
from lbforge.cluster.certificates.loading import load_keyring
from lbforge.cluster.connection import Session
from lbforge.cluster.desired.state import describe_cluster
from lbforge.config.model import ClusterConfig
from lbforge.config.paths import certificates_path
from lbforge.errors import InputError, RefusedError
from lbforge.pki.keyring import AUTHORITIES, Keyring, Rotation, now, slot_of
from lbforge.pki.pem import certificates_in
from lbforge.pki.rotation import NEW_REQUESTS, finishing_command, reissued, rolled_out
from lbforge.pki.validation import is_trusted, misfits
from lbforge.plan.identities import AUTHORITY_NAMES, OPERATOR_NAME, Identity, identities
from lbforge.services import credentials
from lbforge.state.model import State


def with_certificates(
    session: Session, state: State, directory: CertDirectory | None, *, live: bool
) -> State:
    """Without a directory, the authorities stay. `live` hosts go on with the old certificates."""
    before = state.keyring
    if directory is None and not before.supplied:
        return state
    if live and not before.custom:
        raise RefusedError(
            "the cluster has lbforge's own authorities, and cannot change to yours while it runs",
            hint="leave out --custom-certs, or pass it to `lbforge etcd snapshot-restore`",
        )
    needed = identities(describe_cluster(session, state))
    admin = credentials.admin_subject(state.admissions)
    is_signed = slot_of(admin, "kubernetes") in before.supplied or (
        directory and directory.has(admin.common_name, CERTIFICATE)
    )
    if len(state.admissions.admins) > 1 and not is_signed:
        # Waiting for a revoked administrator's successor must hold up no repair and no restore.
        needed = [each for each in needed if each.subject != admin]
    if directory is None:
        keyring = _still_fitting(before, needed)
    else:
        keyring = _loaded(session, directory, before, needed)
        if live and before.authorities_expire() > now():
            keyring = _as_next_step(before, keyring, needed)
    if keyring.supplied:
        require_known_endpoint(session.config)
    return replace(state, keyring=keyring)


def require_flag_for_requests(config: ClusterConfig, stored: State | None) -> None:
    """A new cluster would get authorities of its own, and keep them for good."""
    directory = CertDirectory(certificates_path(config.path))
    is_open = stored is None or (stored.stage == "planned" and not stored.keyring.custom)
    if is_open and directory.has(OPERATOR_NAME, KEY):
        raise RefusedError(
            f"{directory.path} is from `lbforge cert generate-csr`, and would not be used",
            hint="pass --custom-certs, or move that directory away",
        )


def require_known_endpoint(config: ClusterConfig) -> None:
    if config.control_plane_endpoint and not config.control_plane_endpoint.host:
        raise InputError(
            "certificates that you sign must name the API's address before it is given out",
            hint=f"set control_plane_endpoint.host ({config.locate('control_plane_endpoint')})",
        )


def _loaded(
    session: Session, directory: CertDirectory, before: Keyring, needed: Sequence[Identity]
) -> Keyring:
    if replace(before, supplied={}).first_expiry() <= now():
        before = reissued(before, session.config.certificates.lifetime)
    if not before.custom:
        before = replace(rolled_out(before), other_authorities={}, bridge="")
    keyring = load_keyring(directory, before, needed)
    if kept := [
        n.name for n in needed if keyring.supplied and not directory.has(n.name, CERTIFICATE)
    ]:
        session.progress.note(f"not in {directory.path}, and so kept: {', '.join(kept)}")
    own_etcd = not session.config.services.etcd.is_external
    if own_etcd and is_trusted(keyring.issuers("etcd"), keyring.issue(credentials.HEALTH_CHECKER)):
        session.progress.warn(
            "etcd shares the cluster's authority, so any node's certificate opens it; "
            f"give it its own as {AUTHORITY_NAMES['etcd']}{CERTIFICATE}, "
            "or close its ports to the workers"
        )
    return keyring


def _still_fitting(keyring: Keyring, needed: Sequence[Identity]) -> Keyring:
    """Without those of hosts that have left, whose expiry is of no concern."""
    faults = []
    for each in needed:
        pair = keyring.supplied.get(each.slot)
        found = misfits(each.subject, certificates_in(pair.certificate)[0]) if pair else ["is new"]
        faults += [f"{each.name}: {fault}" for fault in found]
    if faults:
        raise RefusedError(
            "the file needs certificates that your authority has yet to sign:",
            details=faults,
            hint=NEW_REQUESTS,
        )
    return replace(keyring, supplied={each.slot: keyring.supplied[each.slot] for each in needed})


def _as_next_step(old: Keyring, new: Keyring, needed: Sequence[Identity]) -> Keyring:
    """In a rollout, hosts with the old files and hosts with the new must accept each other."""
    moves_trust = any(
        {*certificates_in(old.issuers(authority))} != {*certificates_in(new.issuers(authority))}
        for authority in AUTHORITIES
    )
    moves_issuer, renews = False, old.authorities != new.authorities
    for each in needed:
        old_trust, new_trust = old.issuers(each.authority), new.issuers(each.authority)
        following = new.issue(each.subject, each.authority)
        is_new = old.supplied and each.slot not in old.supplied
        present = following if is_new else old.issue(each.subject, each.authority)
        if not (is_trusted(old_trust, following) and is_trusted(new_trust, present)):
            raise RefusedError(
                f"the directory changes the authority of {each.name}, "
                "and the hosts would stop trusting each other",
                hint="if that is meant, take three runs: add the new authority to the old one's "
                "file; then replace the certificates; then take the old authority out",
            )
        issuers = {certificates_in(pair.certificate)[0].issuer for pair in (present, following)}
        moves_issuer |= len(issuers) > 1
        renews |= present != following
    # While only certificates are under way, every host trusts the same authorities.
    only_certificates = old.rotation == Rotation("certificates")
    if old.rotation and (moves_trust or (moves_issuer and not only_certificates)):
        raise RefusedError(
            "not every host is known to have the last change of certificates",
            hint=f"first run `{finishing_command(old)}`",
        )
    # As a rotation's last step, which the next run that reaches every host ends.
    if moves_trust:
        return replace(new, rotation=Rotation("authorities", 3))
    return replace(new, rotation=old.rotation or Rotation("certificates")) if renews else new
