"""The links between etcd's members, where a run depends on them."""

from collections.abc import Sequence

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.etcd_links import HINT, BrokenLink, broken_links
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.health import Ailments, process_health
from lbforge.errors import RefusedError
from lbforge.services import apiserver, etcd


def read_links(want: Desired, observer: Observer) -> list[BrokenLink]:
    """Among the file's members, so that taking a host out of it is a way round its links."""
    hosts = observer.seen.hosts
    ips = {
        member.name: member.ip
        for member in want.cluster.etcd_members
        if member.name in hosts and hosts[member.name].runs(etcd.NAME)
    }
    return broken_links(observer.clients, {name: observer.host(name) for name in ips}, ips)


def etcd_links(want: Desired, observer: Observer) -> list[BrokenLink]:
    """A fact: the broken ones. A run that has nothing to do does not look."""
    seen = observer.seen
    if want.state.stage != "formed":
        return []
    if not (want.departures or want.changes(seen, seen.hosts)):
        unwell = observer.gather(want, [process_health])[process_health]
        if not any(etcd.NAME in found for found in unwell.values()):
            return []
    return read_links(want, observer)


def cut_off_members(seen: Observed) -> set[str]:
    """Those that are not well, and have a broken link to explain it."""
    ends = {name for link in seen[etcd_links] for name in (link.source, link.target)}
    return {name for name in ends if etcd.NAME in seen[process_health].get(name, ())}


def mendable_ailments(seen: Observed) -> Ailments:
    """A new container does nothing for a member that is cut off, nor for its API server."""
    cut_off, helpless = cut_off_members(seen), (etcd.NAME, apiserver.NAME)
    return {
        name: {p: why for p, why in found.items() if not (name in cut_off and p in helpless)}
        for name, found in seen[process_health].items()
    }


def refusal_across(links: Sequence[BrokenLink]) -> RefusedError:
    return RefusedError(
        "not all of etcd's members can reach each other, so none can be spared:",
        details=map(str, links),
        hint=HINT,
    )
