"""An etcd that has lost its data starts empty and looks well. Nothing may be built on that."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from lbforge.cluster.clients import Clients
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.members import voters
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Check, Phase, Problem
from lbforge.engine.steps import Task
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.mark import has_mark, put_mark
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each
from lbforge.state.model import State

RESTORE_HINT = (
    "find a snapshot from before the loss with `lbforge etcd snapshot-list`, "
    "and run `lbforge etcd snapshot-restore --name NAME`"
)


def find_loss(clients: Clients, hosts: Mapping[str, Host], state: State) -> str | None:
    """Says so if too few members have data left to give it to the others."""
    if state.stage != "formed" or state.has_external_etcd:
        return None

    def is_empty(name: str) -> bool:
        with suppress(LbforgeError):
            return not has_mark(clients.etcd(hosts[name])) and state.etcd_marked
        return hosts[name].facts.etcd_data is False

    members = voters(state)
    asked = [name for name in members if name in hosts]
    answers = zip(asked, attempt_each(is_empty, asked), strict=True)
    return _describe([name for name, empty in answers if empty is True], members)


def _describe(empty: Collection[str], members: Collection[str]) -> str | None:
    if not empty or 2 * len(empty) < len(members):
        return None
    rest = ", and the other members are no majority" * (len(empty) < len(members))
    return f"etcd's data is gone on {', '.join(empty)}{rest}"


def data_loss(want: Desired, observer: Observer) -> str | None:
    """A fact."""
    if observer.seen.is_new:
        return None
    session = observer.session
    return find_loss(observer.clients, session.fleet.hosts | session.former.hosts, want.state)


class DataIsThere(Check):
    title = "etcd's data"
    facts = (data_loss,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if loss := seen[data_loss]:
            yield RefusedError(loss, hint=RESTORE_HINT)


class MarkData(Phase[Task]):
    title = "the mark in etcd's data"

    def decide(self, want: Desired, seen: Observed) -> Iterator[Task]:
        if not (want.state.etcd_marked or want.state.has_external_etcd):
            yield Task("mark etcd's data")

    def act(self, steps: Sequence[Task], effects: Effects) -> None:
        """If no member takes the write, the next run tries again."""
        for name in (name for name in voters(effects.want.state) if name in effects.seen.hosts):
            try:
                put_mark(effects.etcd(name))
            except LbforgeError:
                continue
            effects.amend(lambda state: replace(state, etcd_marked=True))
            return
