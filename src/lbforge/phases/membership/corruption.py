"""Whether etcd's members hold the same data, and which of them does not.

etcd's alarm only says that something differs: the leader that raises it may be the corrupt one.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from lbforge.cluster.clients import Clients
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.client import MemberStatus, member_status
from lbforge.etcd.hashes import Comparison, compare
from lbforge.hosts.docker import containers
from lbforge.hosts.host import Host
from lbforge.parallel import attempt_each, meanwhile
from lbforge.services import etcd

# A start takes some 60 lines, so these reach back to the end of the one before.
LOG_LINES = 200
_DAMAGE = ("found data inconsistency with peers", "failed to unmarshal mvccpb.KeyValue")
_SERVING = ("initial corruption checking passed", "ready to serve client requests")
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
    unstartable: frozenset[str]
    """Those whose etcd stops at its start, because of what it finds in its data."""
    marked: frozenset[str] = frozenset()
    """Those that an earlier run found corrupt, and has yet to replace."""

    @property
    def agreeing(self) -> set[str]:
        return self.comparison.majority(self.voters)

    @property
    def odd(self) -> set[str]:
        """Nobody becomes so, unless a majority agrees."""
        suspects = set(self.comparison.hashes)
        # A sound member fails its check too, if it compares itself with a corrupt one.
        if not self.comparison.differs:
            suspects |= self.unstartable
        return (suspects - self.agreeing if self.agreeing else set()) | self.marked

    @property
    def is_undecided(self) -> bool:
        return (self.comparison.differs or self.alarm) and not self.agreeing

    def problems(self) -> list[str]:
        differs = f"its data differs from that on {', '.join(sorted(self.agreeing))}"
        found = [
            f"etcd on {name} is corrupt: "
            + ("its replacement did not finish" if name in self.marked else differs)
            for name in sorted(self.odd)
        ]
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
        unknown = sorted({*running} - self.comparison.hashes.keys() - self.unstartable)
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
    statuses = meanwhile(lambda: attempt_each(member_status, posts.values()))
    comparison = compare(posts)
    alarm = any(isinstance(found, MemberStatus) and found.corrupt for found in statuses.result())
    unstartable = frozenset(name for name in comparison.silent if _stops_at_start(hosts[name]))
    return Soundness(comparison, len(voters), alarm, unstartable, frozenset(marked) & {*voters})


def _stops_at_start(host: Host) -> bool:
    with suppress(LbforgeError):
        for line in reversed(containers.log_lines(host, etcd.NAME, LOG_LINES)):
            if any(words in line for words in _SERVING):
                return False
            if any(words in line for words in _DAMAGE):
                return True
    return False
