"""Who holds the cluster lock, and whether that run is alive."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from lbforge.cluster.lock import LOCK_LABEL, LOCK_NAME, died_here, pulse
from lbforge.cluster.members import voters
from lbforge.cluster.timeouts import Timeouts
from lbforge.commands.status.inquiry import Inquiry
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each, meanwhile

_LABEL = re.compile(r"(.*) \(`lbforge (.*)`\) since (.*) UTC")
_LOOKS_A_BEAT = 8
_MISSED_BEATS = 3


@dataclass(frozen=True)
class Lock:
    holder: str
    command: str
    since: datetime
    alive: bool | None
    """None if its host did not tell."""


def lock_status(inquiry: Inquiry) -> Lock | None:
    def label_on(name: str) -> str:
        labels = inquiry.containers(name).get(LOCK_NAME, {}).get("Labels") or {}
        return str(labels.get(LOCK_LABEL, ""))

    names = [name for name in voters(inquiry.state) if name in inquiry.hosts]
    found = zip(names, attempt_each(label_on, names), strict=True)
    labels = {name: label for name, label in found if isinstance(label, str)}
    # A host that was off may still have its share of an earlier run's.
    common = (n for n, own in labels.items() if 2 * [*labels.values()].count(own) > len(labels))
    if (name := next(common, None)) is None or not (parts := _LABEL.fullmatch(labels[name])):
        return None
    holder, command, since = parts.groups()
    alive, timeouts = None, inquiry.session.transport.timeouts
    # Every hint depends on it, and a hurried survey may end between two beats.
    asked = meanwhile(partial(_is_alive, inquiry.hosts[name], timeouts))
    with suppress(LbforgeError, TimeoutError):
        alive = asked.result(_MISSED_BEATS * timeouts.lock_heartbeat + 2 * inquiry.survey.grace)
    return Lock(holder, command, datetime.fromisoformat(since).replace(tzinfo=UTC), alive)


def _is_alive(host: Host, timeouts: Timeouts) -> bool:
    first = latest = containers.inspect(host, LOCK_NAME)
    if first and died_here(first):
        return False
    deadline = time.monotonic() + _MISSED_BEATS * timeouts.lock_heartbeat
    while first and latest and pulse(latest) == pulse(first):
        if time.monotonic() > deadline:
            return False
        time.sleep(timeouts.lock_heartbeat / _LOOKS_A_BEAT)
        latest = containers.inspect(host, LOCK_NAME)
    return True
