"""When certificates end, by the state and by what a host really holds."""

import base64
import json
from contextlib import suppress
from datetime import datetime, timedelta

from lbforge.pki.certificates import expiry_of
from lbforge.pki.keyring import Keyring
from lbforge.pki.rotation import COMMANDS, CUSTOM_COMMAND, finishing_command
from lbforge.plan.container import FILES_LABEL
from lbforge.plan.diff import Deployed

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


def holds_expired(observed: Deployed, process: str, at: datetime) -> bool:
    """Such a process may pass its health check, but it can open no new connection."""
    container = observed.containers.get(process)
    directory = container["Config"]["Labels"].get(FILES_LABEL) if container else None
    for path, (content, _) in observed.files.items():
        folder, _, name = path.rpartition("/")
        if folder == directory and not name.endswith("ca.crt"):
            with suppress(ValueError, LookupError):
                if name == "kubeconfig":
                    user = json.loads(content)["users"][0]["user"]
                    content = base64.b64decode(user["client-certificate-data"])
                if content.startswith(b"-----BEGIN CERT") and expiry_of(content.decode()) <= at:
                    return True
    return False
