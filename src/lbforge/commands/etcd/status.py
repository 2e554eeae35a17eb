"""What the etcd hosts say of their snapshots."""

import http.client
import json
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from lbforge.backup.names import Entry
from lbforge.cluster.clients import PROBE_SECONDS
from lbforge.cluster.connection import Session
from lbforge.config.model import Role
from lbforge.errors import LbforgeError
from lbforge.hosts.host import Host
from lbforge.parallel import run_each
from lbforge.services import backup


@dataclass(frozen=True)
class Newest:
    entry: Entry
    host: str
    age_seconds: int


@dataclass(frozen=True)
class Snapshots:
    newest: Newest | None = None
    problems: list[str] = field(default_factory=list)


def snapshot_status(session: Session) -> Snapshots:
    reachable = session.fleet.hosts
    hosts = [reachable[n.name] for n in session.config.with_role(Role.ETCD) if n.name in reachable]
    found, problems = [], []
    for host, report in zip(hosts, run_each(_report, hosts), strict=True):
        if newest := report.get("newest"):
            entry = Entry(newest["file"], newest["created"], newest["size"])
            found.append(Newest(entry, host.name, max(0, int(time.time()) - entry.created)))
        if failure := report.get("failure"):
            problems.append(f"{host.name}: the recurring snapshot fails: {failure}")
    return Snapshots(min(found, key=lambda each: each.age_seconds, default=None), problems)


def _report(host: Host) -> dict[str, Any]:
    """Empty if there is no answer, which the host's own status tells of."""
    try:
        with closing(http.client.HTTPConnection("localhost", backup.PROBE.port)) as connection:
            connection.sock = host.dial(backup.PROBE.port)
            connection.sock.settimeout(PROBE_SECONDS)
            connection.request("GET", backup.PROBE.path)
            return dict(json.loads(connection.getresponse().read(1 << 20)))
    except (LbforgeError, OSError, ValueError, http.client.HTTPException):
        return {}
