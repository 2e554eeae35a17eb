"""Asking one etcd member, through its JSON gateway."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lbforge.errors import LbforgeError

Post = Callable[[str, bytes], tuple[int, str]]
"""Sends a body to a path on one member, and returns the status and the answer."""


@dataclass(frozen=True)
class MemberStatus:
    version: str
    leader: bool
    database_bytes: int
    alarms: tuple[str, ...]

    @property
    def corrupt(self) -> bool:
        """Whether the cluster has that alarm, whichever member it is about."""
        return any("CORRUPT" in alarm for alarm in self.alarms)


@dataclass(frozen=True)
class Hash:
    """Of all that a member holds up to `revision`. It also depends on the last compaction."""

    value: int
    revision: int
    compacted: int


def member_status(post: Post) -> MemberStatus:
    answer = ask(post, "maintenance/status")
    return MemberStatus(
        version=answer["version"],
        leader=answer.get("leader") == answer["header"]["member_id"],
        database_bytes=int(answer.get("dbSize", 0)),
        alarms=tuple(answer.get("errors", ())),
    )


def member_names(post: Post) -> list[str]:
    """One that has never started has no name yet, and is listed by its peer address."""
    members = ask(post, "cluster/member/list")["members"]
    return sorted(member.get("name") or member["peerURLs"][0] for member in members)


def revision(post: Post) -> int:
    return int(ask(post, "maintenance/status")["header"]["revision"])


def data_hash(post: Post, revision: int) -> Hash:
    """Revision 0 is the member's latest."""
    answer = ask(post, "maintenance/hashkv", revision=str(revision))
    compacted = answer.get("compact_revision", 0)
    return Hash(
        answer.get("hash", 0), revision or int(answer["header"]["revision"]), int(compacted)
    )


def space_alarms(post: Post) -> list[dict[str, str]]:
    """While there is one, every member refuses writes."""
    return _alarms(post, "NOSPACE")


def lift_space_alarms(post: Post) -> None:
    _lift(post, "NOSPACE")


def lift_corruption_alarms(post: Post) -> None:
    _lift(post, "CORRUPT")


def _alarms(post: Post, kind: str) -> list[dict[str, str]]:
    alarms = ask(post, "maintenance/alarm").get("alarms", ())
    return [alarm for alarm in alarms if alarm.get("alarm") == kind]


def _lift(post: Post, kind: str) -> None:
    for alarm in _alarms(post, kind):
        ask(post, "maintenance/alarm", action="DEACTIVATE", **alarm)


def ask(post: Post, call: str, **request: object) -> dict[str, Any]:
    status, text = post(f"/v3/{call}", json.dumps(request).encode())
    try:
        answer = dict(json.loads(text))
    except (ValueError, TypeError):
        raise LbforgeError(f"etcd answered {call} with {status}: {text.strip()}") from None
    if status != 200:
        raise LbforgeError(f"etcd refused {call}: {answer.get('message', status)}")
    return answer
