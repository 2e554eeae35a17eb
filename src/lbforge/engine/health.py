"""Waiting for a process to be well."""

import threading
import time
from collections.abc import Iterable, Mapping
from functools import partial

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observer import Observer
from lbforge.engine.diagnosis import advice, telling_lines
from lbforge.engine.effects import Effects
from lbforge.errors import LbforgeError
from lbforge.etcd.damage import LOG_LINES
from lbforge.hosts.docker import containers
from lbforge.hosts.host import Host
from lbforge.parallel import MAX_WORKERS, attempt_each, meanwhile
from lbforge.plan.diff import is_running
from lbforge.services.process import Process
from lbforge.waiting import Deadline

CRASH_LOOP_RESTARTS = 3
PROGRESS_LINES = 50
# Hosts take turns to pause, so that polling fifty costs no more than polling six.
_PAUSES = threading.Semaphore(6)

Ailments = Mapping[str, Mapping[str, str]]
"""By host and process, what is wrong now."""


class UnhealthyError(LbforgeError):
    """The host can be asked, and says that the process does not work."""


def wait_healthy(
    effects: Effects, name: str, process: Process, container_id: str, seconds: float | None = None
) -> None:
    """A new kind of answer or of line in its log is progress, which puts the deadline off."""
    host = effects.observer.host(name)
    seconds = seconds or effects.timeouts.process_ready
    deadline, next_reading = Deadline(seconds), Deadline(seconds / 8)
    first_count = None
    while True:
        ailment = effects.observer.ailment(name, process.probe)
        container = containers.inspect(host, container_id)
        if container is None:
            raise UnhealthyError(f"{name}: {process.name} was deleted by someone else")
        if ailment is None and is_running(container):
            return
        first_count = container["RestartCount"] if first_count is None else first_count
        if container["RestartCount"] - first_count >= CRASH_LOOP_RESTARTS:
            raise unhealthy(effects, name, process, container_id, "keeps crashing")
        if container["State"]["Status"] in ("exited", "dead"):
            raise unhealthy(effects, name, process, container_id, "has stopped")
        if next_reading.has_passed or deadline.has_passed:
            next_reading = Deadline(seconds / 8)
            deadline.note(
                [ailment or "", *containers.log_lines(host, container_id, PROGRESS_LINES)]
            )
        if deadline.has_passed:
            failure = f"did not become ready in {deadline.allowed:.0f} s"
            raise unhealthy(effects, name, process, container_id, failure, ailment or "not running")
        with _PAUSES:
            time.sleep(effects.timeouts.poll)


def unhealthy(
    effects: Effects,
    name: str,
    process: Process,
    container_id: str,
    failure: str,
    ailment: str | None = None,
) -> UnhealthyError:
    """`ailment` is the last answer of a process that has run out of time."""
    log = containers.log_lines(effects.observer.host(name), container_id, LOG_LINES)
    return UnhealthyError(
        f"{name}: {process.name} {failure}",
        details=[*filter(None, [ailment]), *(f"log: {line[:400]}" for line in telling_lines(log))],
        hint=advice(effects.want, effects.observer.last_seen(name), process, log, ailment),
    )


def process_health(want: Desired, observer: Observer) -> Ailments:
    """A fact: how the processes of the hosts that have any are."""
    started = [name for name, host in observer.seen.hosts.items() if host.containers]
    return ailments(want, observer, started)


def ailments(
    want: Desired, observer: Observer, names: Iterable[str], only: tuple[str, ...] | None = None
) -> Ailments:
    """A host that cannot be asked becomes unreachable."""

    def examine(host: Host) -> dict[str, str]:
        processes = [
            p for p in want.plans[host.name].processes.values() if only is None or p.name in only
        ]
        verdicts = meanwhile(
            lambda: _probe(observer, host, processes, at_once if host.forwards else 1)
        )
        host.ping()
        return verdicts.result()

    fleet = observer.session.fleet
    hosts = list(fleet.only({*names}).hosts.values())
    at_once = max(1, MAX_WORKERS // max(1, len(hosts)))
    found = {}
    for host, outcome in zip(hosts, attempt_each(examine, hosts), strict=True):
        if isinstance(outcome, LbforgeError):
            fleet.lose(host.name, outcome)
            observer.session.progress.host(host.name, "unreachable")
        else:
            found[host.name] = outcome
    return found


def _probe(
    observer: Observer, host: Host, processes: list[Process], at_once: int
) -> dict[str, str]:
    found: dict[str, str] = {}
    # In rounds, so that a host that has died is waited for only once.
    for start in range(0, len(processes), at_once):
        batch = processes[start : start + at_once]
        asked = {p.name: meanwhile(partial(observer.ailment, host.name, p.probe)) for p in batch}
        found |= {name: ailment for name, answer in asked.items() if (ailment := answer.result())}
    return found
