"""A full etcd refuses writes until its alarm is lifted, even once it has room again."""

from collections.abc import Iterator, Mapping, Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.space import LIFT, is_full, running_quota, short_of_room
from lbforge.engine.phase import Deferred, Phase, Problem
from lbforge.errors import LbforgeError, RefusedError
from lbforge.etcd.client import MemberStatus
from lbforge.etcd.quota import FLAG, quota_of
from lbforge.phases.membership.etcd_plan import etcd_soundness
from lbforge.phases.processes.repair import resume_writes
from lbforge.plan.membership import MemberChange
from lbforge.services import etcd

_KEY = f"services.etcd.extra_args.{FLAG}"
_MIB = 1 << 20


class EtcdSpace(Phase[MemberChange]):
    """After the repairs, which need no write. A larger quota has to wait for etcd's rollout."""

    title = "etcd's space"
    facts = (etcd_soundness,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        if not (statuses := _statuses(seen)):
            return
        quota, size = _wanted_quota(want), max(s.database_bytes for s in statuses.values())
        figures = [f"its database takes {size / _MIB:.1f} MiB, and the quota is {quota / _MIB:.1f}"]
        hint = (
            "delete what you do not need and run `lbforge etcd defrag`; "
            f"or set {_KEY} to {2 * max(size, quota)} or so, and run `lbforge up`"
        )
        if is_full(statuses) and short_of_room(size, quota):
            failure = "etcd is full, and writes to the cluster fail:"
            yield Deferred(LbforgeError(failure, details=figures, hint=hint))
        elif size >= quota and any(running_quota(seen.hosts[name]) > quota for name in statuses):
            yield RefusedError(
                f"with this {FLAG}, etcd would be full and refuse writes:",
                details=figures,
                hint=f"raise {_KEY} ({want.config.locate(_KEY)}), "
                "or run `lbforge etcd defrag` first",
            )

    def decide(self, want: Desired, seen: Observed) -> Iterator[MemberChange]:
        if is_full(_statuses(seen)):
            yield LIFT

    def act(self, steps: Sequence[MemberChange], effects: Effects) -> None:
        resume_writes(effects)


def _statuses(seen: Observed) -> Mapping[str, MemberStatus]:
    soundness = seen[etcd_soundness]
    return {n: s for n, s in soundness.statuses.items() if n in seen.hosts} if soundness else {}


def _wanted_quota(want: Desired) -> int:
    process = want.plans[want.cluster.etcd_members[0].name].processes[etcd.NAME]
    return quota_of(process.command, process.environment)
