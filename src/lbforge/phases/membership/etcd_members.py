"""Changing etcd's members, one at a time. A change is done when the member list shows it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from lbforge.cluster.deliver import deliver, deliver_for
from lbforge.cluster.observe import has_etcd_data
from lbforge.cluster.run import Run
from lbforge.engine.health import CRASH_LOOP_RESTARTS, unhealthy
from lbforge.engine.repair import revive_etcd
from lbforge.engine.replace import swapping, write_files
from lbforge.engine.snapshot import take_snapshot
from lbforge.errors import LbforgeError
from lbforge.etcd.client import Post, member_status
from lbforge.etcd.members import Peer, add_learner, list_peers, pass_lead, promote, remove_peer
from lbforge.hosts.docker import containers
from lbforge.hosts.fleet import Fleet
from lbforge.phases.membership.discard import discard
from lbforge.phases.membership.moves import Moves
from lbforge.phases.membership.quarantine import quarantine
from lbforge.phases.membership.quorum import Quorum, read_quorum
from lbforge.phases.membership.records import mark_corrupt, record
from lbforge.plan.diff import Action, Change, Difference
from lbforge.plan.membership import Step, processes_with_files, require_quorum
from lbforge.services import etcd
from lbforge.services.process import Process
from lbforge.services.system_images import etcd_shell_image
from lbforge.waiting import wait_until

# etcd refuses a change until its members have been connected for five seconds.
CHANGE_SECONDS = 60
CATCH_UP_SECONDS = 120
SLOWEST_BYTES_PER_SECOND = 2e6


def reshape_etcd(run: Run, moves: Moves) -> None:
    """All but the removal of healthy members, which waits until nothing depends on them."""
    quarantine(run, moves)
    joining = [step.host for step in moves.etcd.join]
    staying = [m.name for m in run.cluster.etcd_members if m.name not in joining]
    for name in staying:
        if name in moves.voters and run.state.hosts[name].etcd_in_transit:
            record(run, name, etcd_in_transit=False)
    if not (moves.etcd.evict or joining):
        mark_corrupt(run, ())  # A run may have been killed just after the last had left.
        return
    planned = [run.plans[name].processes[etcd.NAME] for name in joining]
    deliver_for(run, [Change(n, p, Action.CREATE) for n, p in zip(joining, planned, strict=True)])
    revive_etcd(run, [name for name in staying if name in moves.voters])
    run.progress.phase("Changing etcd's members")
    for step in moves.etcd.evict:
        remove_member(run, moves, step)
    mark_corrupt(run, ())
    for step in moves.etcd.join:
        _join(run, step)


def remove_member(run: Run, moves: Moves, step: Step) -> None:
    name, quorum = step.host, read_quorum(run)
    if (peer := quorum.peers.get(name)) is None:
        return
    survivors = {other: host for other, host in quorum.healthy.items() if other != name}
    if not peer.learner:
        require_quorum({*quorum.voters} - {name}, survivors)
        _snapshot(run, moves, quorum)
    record(run, name, etcd_in_transit=True)
    heir = next(iter(survivors))
    if host := quorum.healthy.get(name):
        with suppress(LbforgeError):  # The others would elect one, only a second later.
            if member_status(run.access.etcd(host)).leader:
                pass_lead(run.access.etcd(host), quorum.peers[heir])
    run.progress.host(name, "leaving etcd")
    _remove(run, run.access.etcd(survivors[heir]), name, peer.url)
    run.steps.append(step)
    run.progress.host(name, "has left etcd")


def _snapshot(run: Run, moves: Moves, quorum: Quorum) -> None:
    """From a healthy member; from one that is leaving only if there is no other."""
    hosts = {name: host for name, host in quorum.healthy.items() if name in run.hosts}
    session = replace(run.session, fleet=Fleet(hosts or dict(quorum.healthy), {}))
    take_snapshot(replace(run, session=session, observed={**moves.held, **run.observed}))


def _join(run: Run, step: Step) -> None:
    name, plan = step.host, run.plans[step.host]
    host, seen, url = run.hosts[name], run.observed[name], etcd.peer_url(plan.member)
    planned = plan.processes[etcd.NAME]
    record(run, name, etcd_in_transit=True)
    post = run.access.etcd(next(iter(read_quorum(run).healthy.values())))
    remains = {*seen.containers, *processes_with_files(seen)}
    if etcd.NAME in remains or has_etcd_data(run.session, host):
        _discard_member(run, name)
        run.look_again([name])
    write_files(run, host, [planned])

    run.progress.host(name, "joining etcd as a learner")
    listed = _change(
        run,
        post,
        url,
        done=lambda peer: peer is not None,
        ask=lambda _: add_learner(post, url),
        failure=f"{name}: etcd did not take it as a learner",
    )
    peers = {etcd.member_name(name) if p.url == url else p.name: p.url for p in listed}
    image = Difference("image", None, planned.image)
    try:
        with swapping(run, host) as swap:
            swap.begin(Change(name, etcd.joining(planned, peers), Action.CREATE, (image,)))
            _promote(run, post, name, planned)
            swap.prove(planned)
    except LbforgeError as error:
        with suppress(LbforgeError):
            error.message += _undo(run, post, name)
        raise
    record(run, name, etcd_in_transit=False)
    run.steps.append(step)
    run.look_again([name])


def _promote(run: Run, post: Post, name: str, process: Process) -> None:
    host = run.hosts[name]

    def require_alive() -> None:
        container = containers.inspect(host, etcd.NAME)
        if container and container["RestartCount"] >= CRASH_LOOP_RESTARTS:
            raise unhealthy(run, host, process, container["Id"], "keeps crashing")

    run.progress.host(name, "catching up with etcd")
    copying = int(member_status(post).database_bytes / SLOWEST_BYTES_PER_SECOND)
    _change(
        run,
        post,
        etcd.peer_url(run.plans[name].member),
        done=lambda peer: peer is not None and not peer.learner,
        # Unstarted, it has no name; in a small cluster, etcd would take it for caught up.
        ask=lambda peer: promote(post, peer) if peer and peer.name else None,
        failure=f"{name}: its etcd did not catch up",
        seconds=CATCH_UP_SECONDS + copying,
        watch=require_alive,
    )
    run.progress.host(name, "votes in etcd")


def _undo(run: Run, post: Post, name: str) -> str:
    """A member that has its vote stays, as the quorum may count on it."""
    url = etcd.peer_url(run.plans[name].member)
    if not any(peer.url == url and peer.learner for peer in list_peers(post)):
        return ""
    _remove(run, post, name, url)
    run.look_again([name])
    if name in run.hosts:
        _discard_member(run, name)
    return "; its join is undone"


def _discard_member(run: Run, name: str) -> None:
    image = etcd_shell_image(run.cluster)
    deliver(run.session, run.cluster.versions, {name: (image,)})
    discard(run, name, [etcd.NAME], image)


def _remove(run: Run, post: Post, name: str, url: str) -> None:
    _change(
        run,
        post,
        url,
        done=lambda peer: peer is None,
        ask=lambda peer: remove_peer(post, peer) if peer else None,
        failure=f"{name}: it did not leave etcd's member list",
    )


def _change(
    run: Run,
    post: Post,
    url: str,
    *,
    done: Callable[[Peer | None], bool],
    ask: Callable[[Peer | None], None],
    failure: str,
    seconds: int | None = None,
    watch: Callable[[], None] = lambda: None,
) -> Sequence[Peer]:
    """Ask until the list shows the member at `url` as it should be, whatever the answers were."""
    listed: list[Peer] = []

    def obstacle() -> str | None:
        run.check_lock()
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

    wait_until(obstacle, seconds=seconds or CHANGE_SECONDS, failure=failure)
    return listed
