"""Whether certificates are about to expire."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from lbforge.commands.status.findings import Finding, Severity
from lbforge.pki.keyring import Keyring
from lbforge.plan.expiry import WARNING_PERIOD, renewal_advice

LAST_DAYS = timedelta(days=7)


def expiry_findings(keyring: Keyring, at: datetime) -> Iterator[Finding]:
    if (end := keyring.first_expiry()) <= at + WARNING_PERIOD:
        message = f"certificates {'expired' if end <= at else 'expire'} on {end:%F at %R} UTC"
        severity: Severity = "problem" if end <= at + LAST_DAYS else "warning"
        yield Finding("certificate", message, renewal_advice(keyring, at), None, severity)
