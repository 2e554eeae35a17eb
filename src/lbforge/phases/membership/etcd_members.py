"""Changing etcd's members, one at a time. A change is done when the member list shows it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from lbforge.cluster.observe import has_etcd_data
from lbforge.engine.effects import Effects
from lbforge.engine.etcd.snapshot import take_snapshot
from lbforge.engine.health import CRASH_LOOP_RESTARTS, unhealthy
from lbforge.engine.leaders import pass_lead_on
from lbforge.engine.replace import swapping, write_files
from lbforge.errors import LbforgeError
from lbforge.etcd.client import Post, member_status
from lbforge.etcd.members import Peer, add_learner, list_peers, promote, remove_peer
from lbforge.phases.membership.discard import discard
from lbforge.phases.membership.quorum import read_quorum
from lbforge.phases.membership.records import record
from lbforge.plan.diff import Action, Change, Difference
from lbforge.plan.membership import MemberChange, processes_with_files, require_quorum
from lbforge.services import etcd
from lbforge.services.process import Process
from lbforge.services.system_images import etcd_shell_image
from lbforge.waiting import wait_until

SLOWEST_BYTES_PER_SECOND = 2e6


def remove_member(effects: Effects, step: MemberChange) -> None:
    name, quorum = step.host, read_quorum(effects.want, effects.observer)
    if (peer := quorum.peers.get(name)) is None:
        return
    survivors = [other for other in quorum.healthy if other != name]
    if not peer.learner:
        require_quorum({*quorum.voters} - {name}, survivors)
        # From a member that is leaving only if there is no other.
        staying = [other for other in quorum.healthy if other in effects.seen.hosts]
        take_snapshot(effects, staying or quorum.healthy)
    record(effects, name, etcd_in_transit=True)
    if name in quorum.healthy:
        pass_lead_on(effects, name, quorum.peers[survivors[0]])
    effects.progress.host(name, "leaving etcd")
    _remove(effects, effects.etcd(survivors[0]), name, peer.url)
    effects.record(step)
    effects.progress.host(name, "has left etcd")


def add_member(effects: Effects, step: MemberChange) -> None:
    name, plan = step.host, effects.want.plans[step.host]
    seen, url = effects.on(name).seen, etcd.peer_url(plan.member)
    planned = plan.processes[etcd.NAME]
    record(effects, name, etcd_in_transit=True)
    post = effects.etcd(read_quorum(effects.want, effects.observer).healthy[0])
    remains = {*seen.containers, *processes_with_files(seen)}
    if etcd.NAME in remains or has_etcd_data(effects.observer.session, effects.observer.host(name)):
        _discard_member(effects, name)
        effects.look_again([name])
    write_files(effects, name, [planned])

    effects.progress.host(name, "joining etcd as a learner")
    listed = _change(
        effects,
        post,
        url,
        done=lambda peer: peer is not None,
        ask=lambda _: add_learner(post, url),
        failure=f"{name}: etcd did not take it as a learner",
    )
    peers = {etcd.member_name(name) if p.url == url else p.name: p.url for p in listed}
    image = Difference("image", None, planned.image)
    try:
        with swapping(effects, name) as swap:
            swap.begin(Change(name, etcd.joining(planned, peers), Action.CREATE, (image,)))
            _promote(effects, post, name, planned)
            swap.prove(planned)
    except LbforgeError as error:
        with suppress(LbforgeError):
            error.message += _undo(effects, post, name)
        raise
    record(effects, name, etcd_in_transit=False)
    effects.record(step)
    effects.look_again([name])


def _promote(effects: Effects, post: Post, name: str, process: Process) -> None:
    def require_alive() -> None:
        container = effects.on(name).inspect(etcd.NAME)
        if container and container["RestartCount"] >= CRASH_LOOP_RESTARTS:
            raise unhealthy(effects, name, process, container["Id"], "keeps crashing")

    effects.progress.host(name, "catching up with etcd")
    copying = int(member_status(post).database_bytes / SLOWEST_BYTES_PER_SECOND)
    _change(
        effects,
        post,
        etcd.peer_url(effects.want.plans[name].member),
        done=lambda peer: peer is not None and not peer.learner,
        # Unstarted, it has no name; in a small cluster, etcd would take it for caught up.
        ask=lambda peer: promote(post, peer) if peer and peer.name else None,
        failure=f"{name}: its etcd did not catch up",
        seconds=effects.timeouts.process_ready + copying,
        watch=require_alive,
    )
    effects.progress.host(name, "votes in etcd")


def _undo(effects: Effects, post: Post, name: str) -> str:
    """A member that has its vote stays, as the quorum may count on it."""
    url = etcd.peer_url(effects.want.plans[name].member)
    if not any(peer.url == url and peer.learner for peer in list_peers(post)):
        return ""
    _remove(effects, post, name, url)
    effects.look_again([name])
    if name in effects.seen.hosts:
        _discard_member(effects, name)
    return "; its join is undone"


def _discard_member(effects: Effects, name: str) -> None:
    image = etcd_shell_image(effects.want.cluster)
    effects.deliver({name: (image,)})
    discard(effects, name, [etcd.NAME], image)


def _remove(effects: Effects, post: Post, name: str, url: str) -> None:
    _change(
        effects,
        post,
        url,
        done=lambda peer: peer is None,
        ask=lambda peer: remove_peer(post, peer) if peer else None,
        failure=f"{name}: it did not leave etcd's member list",
    )


def _change(
    effects: Effects,
    post: Post,
    url: str,
    *,
    done: Callable[[Peer | None], bool],
    ask: Callable[[Peer | None], None],
    failure: str,
    seconds: float | None = None,
    watch: Callable[[], None] = lambda: None,
) -> Sequence[Peer]:
    """Ask until the list shows the member at `url` as it should be, whatever the answers were."""
    listed: list[Peer] = []

    def obstacle() -> str | None:
        effects.lock.check()  # Or its loss would pass for a member that does not answer.
        watch()
        try:
            listed[:] = list_peers(post)
            peer = next((peer for peer in listed if peer.url == url), None)
            if done(peer):
                return None
            ask(peer)
        except LbforgeError as error:
            return error.message
        return "the member list does not show it"

    key = "process_ready" if seconds else "cluster_ready"
    seconds = seconds or effects.timeouts.cluster_ready
    wait_until(obstacle, seconds=seconds, key=key, failure=failure, interval=effects.timeouts.poll)
    return listed
