"""The text around the tables of `status`: who is at work, then what is wrong and what to do."""

from collections.abc import Iterable, Iterator

from lbforge.cli.reports.snapshots import age
from lbforge.cli.reports.text import listed, moment
from lbforge.commands.status.cluster import Status
from lbforge.commands.status.findings import Finding

# Most of what is wrong during a run is that run's doing.
MOST_DURING_A_RUN = 5


def heading(status: Status) -> Iterator[str]:
    if lock := status.lock:
        since = f"since {moment(lock.since)} ({age(int(lock.since.timestamp()))} ago)"
        yield f"Locked by {lock.holder}, for `lbforge {lock.command}`, {since}."
        if lock.alive is False:
            yield "That run shows no sign of life, and the next one takes the lock over."
    for each in status.unfinished:
        if lock and lock.alive:
            yield f"Under way: {each.message}."
        else:
            yield f"Unfinished: {each.message}. Go on with `{each.command}`."


def verdict(status: Status) -> Iterator[str]:
    most = MOST_DURING_A_RUN if status.lock and status.lock.alive else None
    yield "The cluster is healthy." if status.healthy else "The cluster is not healthy."
    yield from _by_hint(status.problems, most)
    if warnings := [finding for finding in status.findings if finding.severity == "warning"]:
        yield "Warnings:"
        yield from _by_hint(warnings, most)
    if status.unknown:
        yield f"Not known: {listed(status.unknown)}."


def _by_hint(findings: Iterable[Finding], most: int | None) -> Iterator[str]:
    groups: dict[str, dict[str, list[str]]] = {}
    for finding in findings:
        hosts = groups.setdefault(finding.hint, {}).setdefault(finding.message, [])
        hosts += [finding.host] if finding.host else []
    for hint, messages in groups.items():
        lines = [f"{listed(hosts)}: {text}" if hosts else text for text, hosts in messages.items()]
        yield from (f"  {line}" for line in lines[:most])
        if most and len(lines) > most:
            yield f"  and {len(lines) - most} more, which --output json lists"
        yield f"    Next: {hint}"
