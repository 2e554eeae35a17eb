"""Whether etcd's members hold the same data, and which of them does not.

etcd's alarm only says that something differs: the leader that raises it may be the corrupt one.
"""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from lbforge.cluster.clients import Clients
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.client import MemberStatus, member_names, member_status
from lbforge.etcd.damage import LOG_LINES, damage_in
from lbforge.etcd.hashes import Comparison, compare
from lbforge.hosts.docker import containers
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each, meanwhile
from lbforge.plan.membership import is_afresh
from lbforge.services import etcd

# Docker waits up to a minute before it starts a crashed container again.
_CRASH_LOOP_SECONDS = 90
NO_MAJORITY_HINT = (
    "bring back any member that is down; failing that, restore a snapshot from before the damage "
    "with `lbforge etcd snapshot-restore`"
)


@dataclass(frozen=True)
class Soundness:
    comparison: Comparison
    voters: int
    alarm: bool
    """Every member refuses writes."""
    damaged: frozenset[str]
    """Those that crash on what they find in their data, or have lost it and begun afresh."""
    marked: frozenset[str] = frozenset()
    """Those that an earlier run found corrupt, and has yet to replace."""
    statuses: Mapping[str, MemberStatus] = field(default_factory=dict)

    @property
    def agreeing(self) -> set[str]:
        return self.comparison.majority(self.voters)

    @property
    def odd(self) -> set[str]:
        """Nobody becomes so, unless a majority agrees."""
        suspects = set(self.comparison.hashes)
        # A sound member fails its check too, if it compares itself with a corrupt one.
        if not self.comparison.differs:
            suspects |= self.damaged
        return (suspects - self.agreeing if self.agreeing else set()) | self.marked

    @property
    def is_undecided(self) -> bool:
        return (self.comparison.differs or self.alarm) and not self.agreeing

    def problems(self) -> list[str]:
        differs = f"its data differs from that on {', '.join(sorted(self.agreeing))}"
        reasons = dict.fromkeys(self.damaged, "its data is damaged or lost")
        reasons |= dict.fromkeys(self.marked, "its replacement did not finish")
        found = [f"etcd on {n} is corrupt: {reasons.get(n, differs)}" for n in sorted(self.odd)]
        if self.is_undecided:
            found.append(f"no majority of etcd's members has the same data: {self._hashes()}")
        if self.alarm:
            found.append("etcd has raised its CORRUPT alarm, and refuses all writes")
        return found

    def require_decided(self) -> None:
        if self.is_undecided:
            raise RefusedError(
                "it cannot be told which of etcd's members has the right data:",
                details=self.problems(),
                hint=NO_MAJORITY_HINT,
            )

    def require_compared(self, running: Collection[str]) -> None:
        """The alarm may be about any member that was left out."""
        unknown = sorted({*running} - self.comparison.hashes.keys() - self.damaged)
        if self.alarm and unknown:
            raise RefusedError(
                f"etcd's CORRUPT alarm stays, as the data on {', '.join(unknown)} "
                "could not be compared with the others'",
                hint="run `up` again once it answers; or run `docker stop etcd` there, "
                "or take the host out of the file",
            )

    def require_sound(self) -> None:
        """A sound member that is restarted beside a corrupt one does not come back."""
        self.require_decided()
        if problems := self.problems():
            raise RefusedError(
                "etcd has to be repaired first:", details=problems, hint="run `lbforge up`"
            )

    def _hashes(self) -> str:
        hashes = sorted(self.comparison.hashes.items())
        told = [f"{name} has {h.value:08x} at revision {h.revision}" for name, h in hashes]
        return ", ".join([*told, f"{self.voters // 2 + 1} of {self.voters} must agree"])


def examine(
    clients: Clients, hosts: Mapping[str, Host], voters: Collection[str], marked: Collection[str]
) -> Soundness:
    """Changes nothing. `hosts` are those that can be reached."""
    posts = {name: clients.etcd(hosts[name]) for name in voters if name in hosts}
    asked = meanwhile(lambda: attempt_each(member_status, posts.values()))
    listed = meanwhile(lambda: attempt_each(member_names, posts.values()))
    comparison = compare(posts)
    afresh = {
        name
        for name, known in zip(posts, listed.result(), strict=True)
        if isinstance(known, list) and is_afresh(known, voters)
    }
    if afresh:
        comparison = compare({name: posts[name] for name in posts.keys() - afresh})
    answers = zip(posts, asked.result(), strict=True)
    statuses = {name: found for name, found in answers if isinstance(found, MemberStatus)}
    # One that tells its status has started, and is only slow to hash.
    silent = comparison.silent - statuses.keys()
    return Soundness(
        comparison,
        len(voters),
        alarm=any(status.corrupt for status in statuses.values()),
        damaged=frozenset(afresh | {n for n in silent if _crashes_on_data(hosts[n])}),
        marked=frozenset(marked) & {*voters},
        statuses=statuses,
    )


def _crashes_on_data(host: Host) -> bool:
    """An old crash does not count: at a high log level, no line tells of a sound start since."""
    with suppress(LbforgeError):
        if member := containers.inspect(host, etcd.NAME):
            started = datetime.fromisoformat(member["State"]["StartedAt"]).timestamp()
            lately = time.time() + host.facts.clock_offset[0] - _CRASH_LOOP_SECONDS
            since = max(1, int(min(started, lately)))
            return damage_in(containers.log_lines(host, etcd.NAME, LOG_LINES, since))
    return False
