"""When certificates end, by the state."""

from datetime import datetime, timedelta

from lbforge.pki.keyring import Keyring
from lbforge.pki.rotation import COMMANDS, CUSTOM_COMMAND, finishing_command

WARNING_PERIOD = timedelta(days=30)


def renewal_advice(keyring: Keyring, at: datetime) -> str:
    authorities_too = keyring.authorities_expire() <= at + WARNING_PERIOD
    if keyring.custom and authorities_too:
        return f"renew your authority's certificate, and run `{CUSTOM_COMMAND}`"
    if keyring.supplied:
        return (
            f"have the requests of `lbforge cert generate-csr` signed, and run `{CUSTOM_COMMAND}`"
        )
    return f"run `{COMMANDS['authorities' if authorities_too else 'certificates']}`"


def keyring_warnings(keyring: Keyring, at: datetime) -> list[str]:
    warnings = []
    if keyring.rotation:
        warnings.append(f"a rotation is unfinished; run `{finishing_command(keyring)}`")
    if (end := keyring.first_expiry()) <= at + WARNING_PERIOD:
        when = f"{'expired' if end <= at else 'expire'} on {end:%Y-%m-%d at %H:%M} UTC"
        warnings.append(f"certificates {when}; {renewal_advice(keyring, at)}")
    return warnings
