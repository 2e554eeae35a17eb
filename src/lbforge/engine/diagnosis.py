"""Why a process is not well, as far as its log, its health check and this run's changes tell."""

import re
from collections.abc import Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import ObservedHost
from lbforge.config.model import Service
from lbforge.etcd.damage import damage_in
from lbforge.plan.causes import DEFAULTS, causes_of, setting_at
from lbforge.plan.diff import diff_host
from lbforge.services import etcd
from lbforge.services.process import Process
from lbforge.waiting import more_time

TELLING_LINES = 5
RECENT_LINES = 30
_ERROR = re.compile(r'^(Error:|flag provided|invalid |[EF]\d{4} )|"level":"(warn|error|fatal)"')
_PORT = re.compile(r":(\d+)\D{0,20}address already in use|in use\D{0,9}[\d.]+:(\d+)", re.I)
# Each of these stops a process whatever its settings are.
_ON_THE_HOST = {
    "no space left on device|disk quota exceeded": "the disk of {host} is full; free some space",
    "read-only file system": "a file system of {host} is read-only; see its `dmesg`",
    "input/output error": "a disk of {host} fails; see its `dmesg`",
    "cannot allocate memory|out of memory": "{host} is out of memory",
    "cannot assign requested address": "{host} does not have the address that the log names",
    "too many open files": "{host} has run out of file handles or inotify instances",
    "certificate has expired or is not yet valid": "a certificate is rejected for its dates; "
    "check the clock of {host}, and see `lbforge cert list`",
}
_IN_THE_ANSWER = {
    "RAFT NO LEADER|no leader|QGET ERROR": "etcd on {host} has no leader; `lbforge status` names "
    "the members that are down and the links that are broken",
    r"\[-\]etcd": "it gets no answer from etcd; see `lbforge status`",
}
# A sound process logs these too at times, so they count only where nothing else explains it.
_PERHAPS = {
    "x509: |bad certificate|certificate verify failed|Unauthorized": "a certificate is rejected; "
    "see `lbforge cert list`",
    "no leader|failed to publish local member|error creating storage factory|Error creating leases"
    "|:2379": "etcd has no leader, or {host} cannot reach it; see `lbforge status`",
    "no route to host|network is unreachable|i/o timeout|connection refused": "{host} cannot "
    "reach a peer that the log names; check that host, and the firewalls between them",
}


def telling_lines(log: Sequence[str]) -> list[str]:
    """The last distinct lines, led by the cause where usage text or a stack has followed it."""
    last = list(dict.fromkeys(reversed(log)))[:TELLING_LINES][::-1]
    starts = ("Error:", "flag provided", "invalid ", "panic: ", "fatal error: ")
    causes = [line for line in log if line.startswith(starts) or '"level":"fatal"' in line]
    return causes[-1:] + last[-1:] if causes and causes[-1] not in last else last


def advice(
    want: Desired, host: ObservedHost, process: Process, log: Sequence[str], ailment: str | None
) -> str:
    """`host` is as it was before the process was touched. Only one that timed out has `ailment`."""

    def shown_by(lines: Sequence[str], symptoms: dict[str, str]) -> str | None:
        found = (say for sign, say in symptoms.items() if re.search(sign, "\n".join(lines), re.I))
        return next((say.format(host=host.name) for say in found), None)

    def check(keys: Sequence[str]) -> str | None:
        places = ", ".join(f"{key} ({want.config.locate(key)})" for key in keys)
        return f"check {places}, then run the same command again" if keys else None

    last = telling_lines(log)
    cause = (
        _port_in_use(host.name, last)
        or shown_by(last, _ON_THE_HOST)
        or (process.name == etcd.NAME and damage_in(log) and _damage(want, host.name))
        or check(_named_settings(want, process, last))
        or shown_by([ailment or ""], _IN_THE_ANSWER)
        or check(_changed_settings(want, host, process))
        or shown_by([ailment or "", *log[-RECENT_LINES:]], _PERHAPS)
        or f"this run changed none of its settings; see `lbforge logs {host.name} {process.name}`"
    )
    return f"{cause}; {more_time('process_ready')}" if ailment else cause


def _port_in_use(host: str, lines: Sequence[str]) -> str | None:
    if not (found := _PORT.search("\n".join(lines))):
        return None
    port = found[1] or found[2]
    return f"port {port} is in use on {host}; `ss -ltnp sport = :{port}` there shows by what"


def _damage(want: Desired, host: str) -> str:
    restore = "restore a snapshot with `lbforge etcd snapshot-restore`"
    if len(want.cluster.etcd_members) < 3:
        return f"etcd's data on {host} is damaged, and there is no quorum without it; {restore}"
    return (
        f"etcd's data on {host} is damaged; `lbforge up` replaces the member while the others "
        f"have a quorum; failing that, {restore}"
    )


def _named_settings(want: Desired, process: Process, lines: Sequence[str]) -> list[str]:
    """Its block, if an error names a flag that is set there."""
    service = setting_at(want.config, process.setting)
    errors = "\n".join(line for line in lines if _ERROR.search(line))
    flags = service.flags if isinstance(service, Service) else ()
    is_named = any(re.search(rf"(?<![\w-])--?{re.escape(f)}(?![\w-])", errors) for f in flags)
    return [process.setting] * is_named


def _changed_settings(want: Desired, host: ObservedHost, process: Process) -> list[str]:
    if want.state.stage != "formed":  # All that the file says is new.
        usual = setting_at(DEFAULTS.with_derived_defaults(), process.setting)
        return [process.setting] * (setting_at(want.config, process.setting) != usual)
    plan = want.plans.get(host.name)
    changes = diff_host(want.cluster, plan, host) if plan else []
    causes = (
        cause
        for change in changes
        if change.process.name == process.name
        for cause in causes_of(want.cluster, change, host)
    )
    return list(dict.fromkeys(cause.key for cause in causes if cause.key and not cause.is_guess))
