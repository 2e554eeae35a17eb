"""Cuts the API server's connections to an etcd host that has gone silent.

One with no member of its own uses them all in turn, and takes ten seconds to give up on one that
lost power. Meanwhile every API server stalls and fails its readiness check at once. When the
connection is cut, its client retries on the other members.
"""

import logging
import re
from collections import defaultdict
from pathlib import Path

from lbforge.agent.commands import run_command
from lbforge.agent.health import Health
from lbforge.agent.metrics import Metrics

# Two retransmissions in a row take at least 0.6 s.
SILENT_BACKOFF = 2
SILENT_MILLISECONDS = 600

log = logging.getLogger(__name__)


class EtcdConnections:
    def __init__(self, port: int, metrics: Metrics) -> None:
        self._filter = ("state", "established", "dport", "=", f":{port}")
        self._metrics = metrics
        self._timeouts = 0

    def reconcile(self) -> Health:
        # Listing sockets costs too much to do several times a second for nothing.
        before, self._timeouts = self._timeouts, _retransmission_timeouts()
        if self._timeouts != before:
            for peer in silent_peers(run_command("ss", "-HOnti", *self._filter)):
                # A kernel without CONFIG_INET_DIAG_DESTROY cuts none.
                if cut := run_command("ss", "-HKnt", *self._filter, "dst", peer).splitlines():
                    log.info("etcd at %s is silent; cut %d connections to it", peer, len(cut))
                    self._metrics.count("etcd_connections_cut_total", len(cut))
        return Health(True, "ok")


def silent_peers(sockets: str) -> list[str]:
    """From `ss -HOnti`: those that acknowledge nothing on any connection, unless that is all."""
    backoffs, last_acks = defaultdict(list), defaultdict(list)
    for line in sockets.splitlines():
        peer = line.split()[3].rpartition(":")[0]
        # ss leaves out what is zero.
        fields = dict(re.findall(r"\b(backoff|lastack):(\d+)", line))
        backoffs[peer].append(int(fields.get("backoff", 0)))
        last_acks[peer].append(int(fields.get("lastack", 0)))
    silent = [
        peer
        for peer in backoffs
        if max(backoffs[peer]) >= SILENT_BACKOFF and min(last_acks[peer]) >= SILENT_MILLISECONDS
    ]
    return silent if len(silent) < len(backoffs) else []


def _retransmission_timeouts() -> int:
    names, values = Path("/proc/thread-self/net/netstat").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("TCPTimeouts")])
