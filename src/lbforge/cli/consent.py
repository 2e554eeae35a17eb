"""The questions that come before a loss of data or an outage."""

import sys
from collections.abc import Sequence

from lbforge.cli.output import Output
from lbforge.commands.request import Consent, DeclinedError, withhold_consent
from lbforge.config.model import ClusterConfig
from lbforge.errors import RefusedError


def to_erasures(out: Output, yes: bool) -> Consent:
    def ask(erasures: Sequence[str]) -> None:
        if not sys.stdin.isatty():
            withhold_consent(erasures)
        _ask(out, "\n  ".join(["This will:", *erasures]) + "\nGo on?", "nothing was removed")

    return (lambda erasures: None) if yes else ask


def to_outages(out: Output, yes: bool) -> Consent | None:
    """Each has been shown as a warning by then. A pipeline goes on."""
    if yes or not sys.stdin.isatty():
        return None
    return lambda outages: _ask(out, "Go on despite the outage?", "nothing was changed")


def require_for_removal(out: Output, config: ClusterConfig) -> None:
    if not sys.stdin.isatty():
        raise RefusedError(
            "there is no terminal to ask on", hint="pass --force to remove the cluster"
        )
    data = "its files" if config.services.etcd.is_external else "its etcd data"
    hosts = ", ".join(node.name for node in config.nodes)
    question = f"Erase cluster {config.cluster_name!r}, its pods and {data} from {hosts}?"
    _ask(out, question, "nothing was removed")


def _ask(out: Output, question: str, refusal: str) -> None:
    if not out.agrees(question):
        raise DeclinedError(refusal)
