"""Whether etcd's members can reach each other. Changes nothing.

Each can be healthy while two cannot talk, until one of those two becomes the leader.
"""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import product

from lbforge.cluster.clients import Clients
from lbforge.hosts.host import Host
from lbforge.parallel import meanwhile
from lbforge.services.etcd import PEER_PORT

HINT = (
    f"let TCP port {PEER_PORT} through between those hosts, in both directions; "
    "check their firewalls, routes and MTU"
)
_Pair = tuple[str, str]


@dataclass(frozen=True)
class BrokenLink:
    source: str
    target: str
    both_ways: bool

    def __str__(self) -> str:
        start = f"between {self.source} and" if self.both_ways else f"from {self.source} to"
        return f"etcd's link {start} {self.target} is broken (TCP port {PEER_PORT})"


def broken_links(
    clients: Clients, hosts: Mapping[str, Host], ips: Mapping[str, str], patience: float = 2
) -> list[BrokenLink]:
    """`ips` are the members', by host. A broken link costs 1.25 times `patience`, in seconds.

    Each host also asks its own member, before and after, in the same way. A link counts only if
    both ends answer that, which a member that restarts does not, and it gets longer on slow hosts.
    """

    def ask(pairs: Iterable[_Pair]) -> dict[_Pair, Future[bool]]:
        return {
            (a, b): meanwhile(partial(clients.reaches_peer, hosts[a], ips[b])) for a, b in pairs
        }

    names = [name for name in ips if name in hosts]
    first = ask(product(names, names) if len(names) > 1 else ())
    _await(first, patience, patience)
    if not (suspects := _unanswered(first)):
        return []
    controls = {(name, name) for pair in suspects for name in pair}
    second = ask([*suspects, *controls])
    _await(second, patience / 4, patience)
    broken = {*_unanswered(first)} & {*_unanswered(second)}
    return [
        BrokenLink(a, b, both_ways=(b, a) in broken)
        for a, b in sorted(broken)
        if a < b or (b, a) not in broken
    ]


def _await(asked: Mapping[_Pair, Future[bool]], least: float, patience: float) -> None:
    """The links get twice as long as the hosts take to reach their own members, or `least`."""
    start = time.monotonic()
    wait([answer for (a, b), answer in asked.items() if a == b], 2.5 * patience)
    taken = time.monotonic() - start
    wait(asked.values(), max(least - taken, min(taken, patience)))


def _unanswered(asked: Mapping[_Pair, Future[bool]]) -> list[_Pair]:
    answered = {pair for pair, answer in asked.items() if answer.done() and answer.result()}
    return [(a, b) for a, b in asked.keys() - answered if {(a, a), (b, b)} <= answered]
