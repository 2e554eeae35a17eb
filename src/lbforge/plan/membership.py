"""The order in which etcd's members change, and what else a change of members calls for."""

import re
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, replace
from enum import StrEnum

from lbforge.errors import RefusedError
from lbforge.plan.container import previous_name
from lbforge.plan.diff import Action, Change, Deployed, Difference, is_running
from lbforge.plan.hosts import HostPlan
from lbforge.services import apiserver, etcd
from lbforge.services.cluster import Cluster


class Move(StrEnum):
    ADD_MEMBER = "add-member"
    REMOVE_MEMBER = "remove-member"
    SET_ASIDE = "set-data-aside"
    UPDATE_MEMBER = "update-member"
    LIFT_ALARM = "lift-alarm"
    DROP_ROLE = "drop-role"
    REMOVE_HOST = "remove-host"


@dataclass(frozen=True)
class MemberChange:
    host: str
    action: Move
    detail: str


@dataclass(frozen=True)
class Seat:
    """A host that is in etcd's member list, or should be."""

    host: str
    wanted: bool
    reachable: bool
    listed: bool
    learner: bool = False
    healthy: bool = False
    has_data: bool = False
    corrupt: bool = False

    @property
    def votes(self) -> bool:
        return self.listed and not self.learner


@dataclass(frozen=True)
class EtcdMoves:
    """In this order: etcd takes no new member beside a dead one, and the healthy are its safety."""

    evict: tuple[MemberChange, ...] = ()
    join: tuple[MemberChange, ...] = ()
    retire: tuple[MemberChange, ...] = ()
    mend: tuple[MemberChange, ...] = ()
    """Before all those: what corruption calls for."""

    def __bool__(self) -> bool:
        return bool(self.evict or self.join or self.retire or self.mend)


def plan_etcd(seats: Sequence[Seat], *, alarm: bool = False) -> EtcdMoves:
    mend = [
        MemberChange(s.host, Move.SET_ASIDE, "it is damaged, or differs from the majority's")
        for s in seats
        if s.corrupt
    ]
    seats = [replace(s, healthy=False, has_data=False) if s.corrupt else s for s in seats]
    if alarm:
        mend.append(
            MemberChange(etcd.NAME, Move.LIFT_ALARM, "CORRUPT; a majority has the same data")
        )
    joining = [s for s in seats if s.wanted and s.reachable and not (s.votes and s.has_data)]
    evict, retire, staying = [], [], []
    for seat in (seat for seat in seats if seat.listed):
        # etcd has room for one learner.
        if seat.learner and (joining or not seat.wanted):
            evict.append(
                MemberChange(seat.host, Move.REMOVE_MEMBER, "an earlier join did not finish")
            )
        elif seat.corrupt:
            evict.append(
                MemberChange(seat.host, Move.REMOVE_MEMBER, "it is corrupt; after a snapshot")
            )
        elif seat in joining:
            evict.append(
                MemberChange(seat.host, Move.REMOVE_MEMBER, "its data is gone; after a snapshot")
            )
        elif not seat.wanted and not seat.healthy:
            evict.append(
                MemberChange(seat.host, Move.REMOVE_MEMBER, "it is down; after a snapshot")
            )
        elif not seat.wanted:
            retire.append(MemberChange(seat.host, Move.REMOVE_MEMBER, "after a snapshot"))
        elif seat.votes:
            staying.append(seat)

    if joining and (away := [seat.host for seat in staying if not seat.reachable]):
        raise RefusedError(
            f"etcd takes no new member while {', '.join(away)} cannot be reached",
            hint="bring it back, or take it out of the file if it is gone for good",
        )
    if retire:
        # Those that can be reached are repaired first.
        survivors = [seat.host for seat in (*staying, *joining)]
        require_quorum(survivors, [s.host for s in (*staying, *joining) if s.reachable])
    join = (MemberChange(s.host, Move.ADD_MEMBER, "as a learner, then promoted") for s in joining)
    return EtcdMoves(tuple(evict), tuple(join), tuple(retire), tuple(mend))


def require_quorum(survivors: Collection[str], healthy: Collection[str]) -> None:
    needed, down = len(survivors) // 2 + 1, sorted({*survivors} - {*healthy})
    if len(survivors) - len(down) < needed:
        raise RefusedError(
            f"the removal would cost etcd its quorum: it would need {needed} healthy "
            f"of {len(survivors)} members, and have {len(survivors) - len(down)}",
            details=[f"{name} is down" for name in down],
            hint="bring those that stay back, or take the dead ones out of the file first",
        )


def is_afresh(known: Sized, voters: Sized) -> bool:
    """A cluster's only founder that loses its data starts an empty cluster, and knows no other."""
    return len(known) == 1 and len(voters) > 2


def processes_with_files(observed: Deployed) -> set[str]:
    found = (re.fullmatch(r"([^/]+)/[0-9a-f]{12}/[^/]+", path) for path in observed.files)
    return {match[1] for match in found if match}


def unplanned(plan: HostPlan, observed: Deployed) -> set[str]:
    """The processes of which the host has a container or files, although its plan has none."""
    contained = {name.removesuffix(previous_name("")) for name in observed.containers}
    return (contained | processes_with_files(observed)) - plan.processes.keys()


def with_etcd_servers(
    cluster: Cluster, plan: HostPlan, observed: Deployed, changes: list[Change]
) -> list[Change]:
    """An API server keeps the members that it started with, until too few of them are left."""
    process, actual = plan.processes.get(apiserver.NAME), observed.containers.get(apiserver.NAME)
    if process is None or actual is None or not cluster.etcd_members:
        return changes
    old, new = etcd_servers(actual["Config"]["Cmd"] or ()), etcd_servers(process.command)
    members = {etcd.client_url(member) for member in cluster.etcd_members}
    left = members.intersection(old.split(","))
    outlasts_failures = len(left) > (len(members) - 1) // 2
    if old == new or outlasts_failures or etcd.client_url(plan.member) in left:
        return changes
    own = next((change for change in changes if change.process is process), None)
    stale = replace(
        own or Change(plan.member.name, process, Action.REPLACE, running=is_running(actual)),
        action=Action.REPLACE,
        differences=(*(own.differences if own else ()), Difference("--etcd-servers", old, new)),
    )
    return [*(change for change in changes if change is not own), stale]


def etcd_servers(command: Sequence[str]) -> str:
    flag = "--etcd-servers="
    return ",".join(word.removeprefix(flag) for word in command if word.startswith(flag))
