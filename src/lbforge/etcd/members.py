"""Reading and changing etcd's member list, through one voting member's JSON gateway."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from lbforge.etcd.client import Post, ask


@dataclass(frozen=True)
class Peer:
    id: int
    name: str
    """Empty until it has started."""
    url: str
    learner: bool

    @property
    def ip(self) -> str:
        return urlsplit(self.url).hostname or ""


def list_peers(post: Post) -> tuple[Peer, ...]:
    """Only a member that is in touch with a quorum answers."""
    listed = ask(post, "cluster/member/list", linearizable=True)["members"]
    peers = (
        Peer(int(m["ID"]), m.get("name", ""), m["peerURLs"][0], m.get("isLearner", False))
        for m in listed
    )
    return tuple(sorted(peers, key=lambda peer: peer.url))


def add_learner(post: Post, url: str) -> None:
    ask(post, "cluster/member/add", peerURLs=[url], isLearner=True)


def promote(post: Post, peer: Peer) -> None:
    """etcd refuses until the learner has caught up."""
    ask(post, "cluster/member/promote", ID=str(peer.id))


def update_peer(post: Post, peer: Peer, url: str) -> None:
    ask(post, "cluster/member/update", ID=str(peer.id), peerURLs=[url])


def remove_peer(post: Post, peer: Peer) -> None:
    ask(post, "cluster/member/remove", ID=str(peer.id))


def pass_lead(leader: Post, heir: Peer) -> None:
    ask(leader, "maintenance/transfer-leadership", targetID=str(heir.id))
