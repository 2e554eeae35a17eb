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


def member_status(post: Post) -> MemberStatus:
    answer = _call(post, "/v3/maintenance/status")
    return MemberStatus(
        version=answer["version"],
        leader=answer.get("leader") == answer["header"]["member_id"],
        database_bytes=int(answer.get("dbSize", 0)),
        alarms=tuple(answer.get("errors", ())),
    )


def member_names(post: Post) -> list[str]:
    """One that has never started has no name yet, and is listed by its peer address."""
    members = _call(post, "/v3/cluster/member/list")["members"]
    return sorted(member.get("name") or member["peerURLs"][0] for member in members)


def _call(post: Post, path: str) -> dict[str, Any]:
    status, text = post(path, b"{}")
    if status != 200:
        raise LbforgeError(f"etcd answered {path} with {status}: {text.strip()}")
    return dict(json.loads(text))
