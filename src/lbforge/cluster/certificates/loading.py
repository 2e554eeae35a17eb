"""From a directory of certificates to a keyring, or to everything that is wrong with it."""

from collections.abc import Sequence
from dataclasses import replace

from lbforge.cluster.certificates.directory import CERTIFICATE, KEY, REQUEST, CertDirectory
from lbforge.errors import InputError
from lbforge.pki.certificates import KeyPair
from lbforge.pki.keyring import AUTHORITIES, Authority, Keyring, now
from lbforge.pki.pem import certificates_in, signer_first
from lbforge.pki.validation import authority_faults, pair_faults
from lbforge.plan.identities import AUTHORITY_NAMES, OPERATOR_NAME, Identity

_SIGN_THEM = (
    "`lbforge cert generate-csr` writes the requests that are missing or out of date; have each "
    f"NAME{REQUEST} signed, with its extensions, as NAME{CERTIFICATE}"
)


def load_keyring(directory: CertDirectory, before: Keyring, needed: Sequence[Identity]) -> Keyring:
    """What the directory lacks is taken from `before`, which also gives the other secrets."""
    # A key that merely lies beside signed certificates is not meant for us, and is not read.
    signs = directory.has(AUTHORITY_NAMES["kubernetes"], KEY) and not any(
        directory.has(each.name, suffix) for each in needed for suffix in (CERTIFICATE, REQUEST)
    )
    authorities = _authorities(directory, with_keys=signs)
    keyring = replace(before, authorities=authorities, custom=True, supplied={})
    supplied, faults = {}, list[str]()
    for each in needed:
        try:
            pair = _pair(directory, each, keyring if signs else before, derive=signs)
        except InputError as error:
            faults.append(error.message)
            continue
        supplied[each.slot], file = pair, f"{each.name}{CERTIFICATE}"
        what = file if directory.has(each.name, CERTIFICATE) else f"{each.name} (no such file)"
        found = pair_faults(keyring.issuers(each.authority), pair, each.subject, now())
        faults += [f"{what}: {fault}" for fault in found]
    if faults:
        raise _unusable(directory, faults, "check the authority" if signs else _hint(directory))
    return keyring if signs else replace(keyring, supplied=supplied, renewals={})


def _pair(directory: CertDirectory, each: Identity, keyring: Keyring, *, derive: bool) -> KeyPair:
    if derive:
        return keyring.issue(each.subject, each.authority)
    if each.slot in keyring.supplied and not directory.has(each.name, CERTIFICATE):
        return keyring.supplied[each.slot]
    return KeyPair(directory.certificates(each.name), directory.key(each.name))


def _authorities(directory: CertDirectory, *, with_keys: bool) -> dict[Authority, KeyPair]:
    """kube-ca stands in for those that have no file."""
    main, found, faults = AUTHORITY_NAMES["kubernetes"], {}, list[str]()
    names = {a: n if directory.has(n, CERTIFICATE) else main for a, n in AUTHORITY_NAMES.items()}
    for name in dict.fromkeys(names.values()):
        try:
            bundle, key = directory.certificates(name), directory.key(name) if with_keys else ""
            faults += [f"{name}{CERTIFICATE}: {fault}" for fault in authority_faults(bundle, now())]
            found[name] = KeyPair(signer_first(bundle, key) if key else bundle, key)
        except InputError as error:
            faults.append(error.message)
        except ValueError:
            issuer = certificates_in(bundle)[0].subject.rfc4514_string()
            faults.append(f"{name}{KEY} is not the key of {issuer}, or of any other in its file")
    if faults:
        hint = f"{main}{CERTIFICATE} holds the authority that signs, and those above it"
        raise _unusable(directory, faults, hint)
    return {authority: found[names[authority]] for authority in AUTHORITIES}


def _hint(directory: CertDirectory) -> str:
    if directory.has("kube-node", CERTIFICATE) and not directory.has(OPERATOR_NAME, KEY):
        return f"RKE made this directory, and lbforge gives each host its own names: {_SIGN_THEM}"
    return _SIGN_THEM


def _unusable(directory: CertDirectory, faults: Sequence[str], hint: str) -> InputError:
    return InputError(
        f"the certificates in {directory.path} cannot be used:", details=faults, hint=hint
    )
