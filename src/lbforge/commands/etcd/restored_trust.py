"""What a restore must not turn back: rotated keys, revoked access and removed hosts."""

from dataclasses import replace

from lbforge.pki.admissions import ADMIN
from lbforge.pki.keyring import Keyring, Rotation
from lbforge.state.model import State


def with_present_trust(archived: State, present: State) -> State:
    keyring = _able_to_read(present.keyring, archived.keyring)
    # A token ends with its ServiceAccount, which a later grant does not have in the snapshot.
    known = {grant.id for grant in archived.admissions.grants}
    grants = tuple(
        replace(grant, revoked=True) if grant.by_token and grant.id not in known else grant
        for grant in present.admissions.grants
    )
    return replace(archived, keyring=keyring, admissions=replace(present.admissions, grants=grants))


def without_access(archived: State) -> State:
    """For when nothing says which kubeconfigs were revoked after the snapshot."""
    names = {ADMIN, *(grant.name for grant in archived.admissions.grants)}
    return replace(archived, admissions=archived.admissions.without_access(names))


def _able_to_read(present: Keyring, archived: Keyring) -> Keyring:
    """With the archive's encryption keys as those that a rotation has yet to drop."""
    keys = {archived.encryption_key_name: archived.encryption_key} | archived.other_encryption_keys
    if keys.keys() <= {present.encryption_key_name}:
        return present
    keys = {name: key for name, key in keys.items() if name != present.encryption_key_name}
    # There is one rotation at a time. Another can end here, as every process starts anew.
    return replace(
        present,
        other_authorities={},
        other_service_account_key="",
        other_encryption_keys=keys | present.other_encryption_keys,
        rotation=Rotation("encryption", 2),
    )
