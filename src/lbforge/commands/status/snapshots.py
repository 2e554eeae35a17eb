"""What the etcd hosts say of their snapshots."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from lbforge.backup.names import Entry
from lbforge.cluster.clients import PROBE_SECONDS
from lbforge.commands.status.findings import Finding
from lbforge.commands.status.inquiry import Inquiry
from lbforge.config.model import Role
from lbforge.errors import LbforgeError
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each
from lbforge.phases.snapshots.places import on_host
from lbforge.services import backup

SUBJECT = "the newest snapshot"


@dataclass(frozen=True)
class Newest:
    entry: Entry
    host: str
    age_seconds: int


def newest_snapshot(inquiry: Inquiry) -> Newest | None:
    names = [node.name for node in inquiry.config.with_role(Role.ETCD)]
    outcomes = attempt_each(partial(_newest_on, inquiry), names)
    found = [outcome for outcome in outcomes if isinstance(outcome, Newest)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, LbforgeError)]
    if failures and not found:
        inquiry.unknown[SUBJECT] = failures[0].message
    return min(found, key=lambda each: each.age_seconds, default=None)


def _newest_on(inquiry: Inquiry, name: str) -> Newest | None:
    if inquiry.runs(name, backup.NAME):
        entry = _from_keeper(inquiry, inquiry.hosts[name])
    else:
        entry = _from_disk(inquiry, inquiry.hosts[name])
    return Newest(entry, name, max(0, int(time.time()) - entry.created)) if entry else None


def _from_keeper(inquiry: Inquiry, host: Host) -> Entry | None:
    report = inquiry.survey.get(partial(_report, host))
    entry = Entry(**report["newest"]) if report.get("newest") else None
    hint = f"see `lbforge logs {host.name} {backup.NAME}`, and run `lbforge etcd snapshot-save`"
    if failure := report.get("failure"):
        message = f"the recurring snapshot fails: {failure}"
        inquiry.report(Finding("snapshot", message, hint, host.name))
    elif backup.is_recurring(inquiry.config):
        settings = inquiry.config.services.etcd.backup_config
        last = entry.created if entry else inquiry.processes(host.name)[backup.NAME]["Created"]
        hours = (time.time() + host.facts.clock_offset[0] - last) / 3600
        if hours > settings.interval_hours + settings.timeout / 3600:
            message = (
                f"no snapshot for {hours:.1f} h; one is due every {settings.interval_hours:g} h"
            )
            inquiry.report(Finding("snapshot", message, hint, host.name))
    return entry


def _from_disk(inquiry: Inquiry, host: Host) -> Entry | None:
    """In the middle of a restore, when the snapshots matter most, nothing runs that could tell."""
    if not host.facts.may_hold_snapshots:
        return None
    image = inquiry.state.software.images["agent"]
    copies = inquiry.survey.get(partial(on_host, inquiry.session, host, image))
    own = (c for c in copies if c.manifest and c.manifest.cluster_id == inquiry.state.cluster_id)
    return max((copy.entry for copy in own), key=lambda entry: entry.created, default=None)


def _report(host: Host) -> dict[str, Any]:
    try:
        with closing(http.client.HTTPConnection("localhost", backup.PROBE.port)) as connection:
            connection.sock = host.dial(backup.PROBE.port)
            connection.sock.settimeout(PROBE_SECONDS)
            connection.request("GET", backup.PROBE.path)
            return dict(json.loads(connection.getresponse().read(1 << 20)))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise LbforgeError(f"{host.name}: {backup.NAME} does not answer: {error}") from None
