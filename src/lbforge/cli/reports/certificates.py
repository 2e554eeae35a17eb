"""Certificates and requests as JSON documents and as text. The JSON fields are a contract."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from lbforge.cli.reports.text import Report, moment, table
from lbforge.cluster.desired.state import imagine_cluster
from lbforge.commands.signing_requests import Requested
from lbforge.config.model import ClusterConfig
from lbforge.pki.keyring import now
from lbforge.pki.pem import earliest_expiry
from lbforge.pki.rotation import CUSTOM_COMMAND
from lbforge.plan.identities import identities
from lbforge.services.components import CERTIFICATE_HOLDERS, ON_ETCD_HOSTS
from lbforge.state.model import State


def certificates_report(config: ClusterConfig, state: State) -> Report:
    authorities = state.keyring.authorities.items()
    ends = [(str(name), "authority", earliest_expiry(p.certificate)) for name, p in authorities]
    ends += [(name, "certificate", end) for name, end in _certificate_ends(config, state).items()]
    unused = ON_ETCD_HOSTS if state.has_external_etcd else ()
    listed = [
        {
            "name": name,
            "kind": kind,
            "expires": moment(end),
            "days_left": (end - now()).days,
        }
        for name, kind, end in ends
        if name not in unused
    ]
    rows = [tuple(map(str, entry.values())) for entry in listed]
    return {"certificates": listed}, table([("NAME", "KIND", "EXPIRES", "DAYS LEFT"), *rows])


def _certificate_ends(config: ClusterConfig, state: State) -> dict[str, datetime]:
    """By process; those that the user has signed, by the names of their files."""
    keyring = state.keyring
    if not keyring.supplied:
        return {n: keyring.of_process(n).expires() for n in ("kubeconfig", *CERTIFICATE_HOLDERS)}
    names = {each.slot: each.name for each in identities(imagine_cluster(config, state))}
    return {names.get(s, s): earliest_expiry(p.certificate) for s, p in keyring.supplied.items()}


def requests_report(directory: Path, requests: Sequence[Requested]) -> Report:
    rows = [(r.name, r.authority, "signed" if r.signed else "to be signed") for r in requests]
    lines = [
        table([("NAME", "AUTHORITY", "STATE"), *rows]),
        "",
        f"Wrote {sum(len(request.written) for request in requests)} file(s) in {directory}.",
    ]
    if not all(request.signed for request in requests):
        lines += [
            "Have each NAME-csr.pem signed, with its extensions, as NAME.pem, and add your",
            f"authority's certificate as kube-ca.pem. Then run `{CUSTOM_COMMAND}`.",
        ]
    return {"directory": str(directory), "requests": list(map(asdict, requests))}, "\n".join(lines)
