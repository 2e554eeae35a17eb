"""Lifting etcd's NOSPACE alarm, once its members have room."""

from collections.abc import Mapping

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import ObservedHost
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.etcd.client import MemberStatus, lift_space_alarms, member_status
from lbforge.etcd.quota import quota_of
from lbforge.parallel import attempt_each
from lbforge.plan.membership import MemberChange, Move
from lbforge.services import etcd

LIFT = MemberChange(etcd.NAME, Move.LIFT_ALARM, "NOSPACE; the quota has room")


def is_full(statuses: Mapping[str, MemberStatus]) -> bool:
    return any("NOSPACE" in alarm for status in statuses.values() for alarm in status.alarms)


def short_of_room(size: int, quota: int) -> bool:
    """etcd refuses the write that would cross the quota, so a full one may be just below it."""
    return size + min(quota // 8, 16 << 20) > quota


def running_quota(host: ObservedHost) -> int:
    config = host.containers[etcd.NAME]["Config"] if etcd.NAME in host.containers else {}
    return quota_of(config.get("Cmd") or (), config.get("Env") or ())


def read_statuses(want: Desired, observer: Observer) -> dict[str, MemberStatus]:
    """Of the members that answer."""
    names = [m.name for m in want.cluster.etcd_members if m.name in observer.seen.hosts]
    answers = attempt_each(lambda name: member_status(observer.etcd(name)), names)
    return {n: s for n, s in zip(names, answers, strict=True) if isinstance(s, MemberStatus)}


def lift_if_room(effects: Effects) -> bool:
    """Returns whether it did."""
    hosts, statuses = effects.seen.hosts, read_statuses(effects.want, effects.observer)
    if not is_full(statuses) or any(
        short_of_room(status.database_bytes, running_quota(hosts[name]))
        for name, status in statuses.items()
    ):
        return False
    lift_space_alarms(effects.etcd(min(statuses)))
    effects.record(LIFT)
    effects.progress.note("etcd has room again; its NOSPACE alarm is lifted")
    return True
