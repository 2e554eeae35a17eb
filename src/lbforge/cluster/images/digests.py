"""Reading the recorded digests of images from the state, and saving them there."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lbforge.cluster.connection import Session
from lbforge.config.model import Node, Role
from lbforge.images import engine
from lbforge.images.engine import Engine
from lbforge.images.recorded_digests import RecordedDigests, Standing
from lbforge.parallel import attempt_each
from lbforge.state.model import State


def recorded_in(session: Session) -> RecordedDigests:
    recorded = session.recorded_digests
    if not recorded.standings:
        state = session.stored_state()
        live = state if state and state.stage != "planned" else None
        markers = {name: host.facts.cluster_id for name, host in session.fleet.hosts.items()}
        for node in session.config.nodes:
            recorded.standings[node.name] = _standing(node, markers.get(node.name), live)
        if live:
            recorded.fill_in(live.software.digests)
            recorded.pinned = frozenset(live.software.images.values())
    return recorded


def adopt_running(
    recorded: RecordedDigests, engines: Mapping[str, Engine], asked: Collection[str]
) -> None:
    """An image in use that has no digest yet gets the one that most of the cluster's servers have.

    With no state to say which are in use, all that are asked for count.
    """
    looks = [
        (host, reference)
        for host in engines.values()
        for reference in host.images & (recorded.pinned or {*asked})
        if host.standing is Standing.SERVER
        and not recorded.builds(reference, host.arch, for_server=True)
    ]
    votes: dict[tuple[str, str], list[str]] = {}
    digests = attempt_each(lambda look: engine.digest_of(*look), looks, workers=5)
    for (host, reference), digest in zip(looks, digests, strict=True):
        if isinstance(digest, str):
            votes.setdefault((reference, host.arch), []).append(digest)
    for (reference, arch), cast in votes.items():
        recorded.record(reference, arch, max(cast, key=cast.count))


def with_digests(state: State, recorded: RecordedDigests) -> State:
    """Those of images that are not pinned yet are saved with their pins."""
    software = state.software
    digests = software.digests | recorded.of(software.images.values())
    return replace(state, software=replace(software, digests=digests))


def _standing(node: Node, marker: str | None, state: State | None) -> Standing:
    """By the roles that it has had so far: a worker is not trusted for the file's promoting it."""
    stored = state.hosts.get(node.name) if state else None
    is_member = bool(stored and marker == state.cluster_id) if state else marker is not None
    if node.role == (Role.WORKER,):
        return Standing.WORKER if is_member else Standing.NEW_WORKER
    is_promoted = stored and (stored.roles == (Role.WORKER,) or stored.etcd_in_transit)
    return Standing.SERVER if is_member and not is_promoted else Standing.NEW_SERVER
