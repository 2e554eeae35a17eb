"""A lab's hosts, as the benchmarks need them."""

import ssl
from pathlib import Path

from lbforge.lab import record
from lbforge.pki.tls import client_context
from lbforge.services.credentials import OPERATOR
from lbforge.state.store import load_state
from tests.lab.harness import Lab


def with_role(lab: Lab, role: str) -> list[str]:
    return [host["name"] for host in lab.info["hosts"] if role in host["roles"]]


def disk(lab: Lab, host: str) -> Path:
    """The host's root directory, without /usr and /run. It is there while the power is off too."""
    return record.Lab.load(lab.directory).machine(host).root


def operator_tls(lab: Lab) -> ssl.SSLContext:
    """lbforge's own identity, which works before there is a kubeconfig or a role binding."""
    keyring = load_state(lab.state).keyring
    return client_context(keyring.ca(), keyring.issue(OPERATOR))
