"""Which nodes announce which address. Pure.

VRRP has 255 router ids, so addresses that may go to the same nodes share an instance. An address
stays in its group, and a group with its home, for as long as it can: a move resets connections.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lbforge.agent.addresses.sources import Node
from lbforge.balancer.announcing import PRIORITIES
from lbforge.balancer.layout import Group, in_order

Candidates = frozenset[str]

# The ids that are kept for groups that must split.
SPARE_IDS = 128


@dataclass
class _Draft:
    router_id: int
    home: str
    candidates: Candidates
    addresses: list[str]
    before: Group | None = None


def place(
    candidates: Mapping[str, Candidates],
    nodes: Mapping[str, Node],
    before: Sequence[Group],
    router_ids: Iterable[int],
    roaming: Collection[str] = (),
) -> tuple[Group, ...]:
    """`candidates` has the nodes that may hold each address. One that fits no group is left out.

    New groups take `router_ids` in their order. An address that is `roaming` after its pods gets a
    group of its own if it can.
    """
    placement = _Placement(nodes, router_ids, roaming)
    wanted = {address: nodes for address, nodes in candidates.items() if nodes}
    strays = [stray for group in before for stray in placement.carry_over(group, wanted)]
    placement.rehouse()
    for home, own, addresses in strays:
        placement.split_off(home, own, addresses)
    for address in in_order(wanted):
        placement.add(address, wanted[address])
    return placement.groups()


class _Placement:
    def __init__(
        self, nodes: Mapping[str, Node], router_ids: Iterable[int], roaming: Collection[str]
    ) -> None:
        self._nodes = nodes
        self._free = list(router_ids)
        self._roaming = roaming
        self._drafts: list[_Draft] = []
        self._load: Counter[str] = Counter()

    def carry_over(
        self, group: Group, wanted: dict[str, Candidates]
    ) -> list[tuple[str, Candidates, list[str]]]:
        """Takes its addresses out of `wanted`, and returns those that no longer fit the rest."""
        parts: dict[Candidates, list[str]] = defaultdict(list)
        for address in group.addresses:
            if address in wanted:
                parts[wanted.pop(address)].append(address)

        def claim(own: Candidates) -> tuple[bool, bool, int]:
            return own >= {*group.nodes}, group.home in own, len(parts[own])

        if parts and group.router_id in self._free:
            stays = max(parts, key=claim)
            self._open(_Draft(group.router_id, group.home, stays, parts.pop(stays), group))
        return [(group.home, own, addresses) for own, addresses in parts.items()]

    def rehouse(self) -> None:
        for draft in self._drafts:
            if draft.home not in draft.candidates:
                draft.home = self._least_loaded(draft.candidates)
                self._load[draft.home] += len(draft.addresses)

    def split_off(self, home: str, candidates: Candidates, addresses: list[str]) -> None:
        # A new group, as keepalived may lose an address that it moves between two live ones.
        home = home if home in candidates else self._least_loaded(candidates)
        if self._free:
            self._open(_Draft(self._free[0], home, candidates, addresses))
        else:
            self._join_any(candidates, addresses)

    def add(self, address: str, candidates: Candidates) -> None:
        home = self._least_loaded(candidates)
        roams = address in self._roaming
        for draft in () if roams and len(self._free) > SPARE_IDS else self._drafts:
            alike = (draft.home, draft.candidates) == (home, candidates)
            if alike and roams == (draft.addresses[0] in self._roaming):
                return self._join(draft, [address])
        return self.split_off(home, candidates, [address])

    def groups(self) -> tuple[Group, ...]:
        return tuple(sorted(map(self._finish, self._drafts)))

    def _open(self, draft: _Draft) -> None:
        self._free.remove(draft.router_id)
        self._drafts.append(draft)
        if draft.home in draft.candidates:
            self._load[draft.home] += len(draft.addresses)

    def _join(self, draft: _Draft, addresses: list[str]) -> None:
        draft.addresses += addresses
        self._load[draft.home] += len(addresses)

    def _join_any(self, candidates: Candidates, addresses: list[str]) -> None:
        if fitting := [draft for draft in self._drafts if draft.candidates <= candidates]:
            self._join(max(fitting, key=lambda d: (len(d.candidates), -d.router_id)), addresses)

    def _least_loaded(self, candidates: Candidates) -> str:
        return min(candidates, key=lambda name: (self._unfitness(name), self._load[name], name))

    def _unfitness(self, name: str) -> tuple[bool, bool]:
        return not self._nodes[name].ready, self._nodes[name].emptying

    def _finish(self, draft: _Draft) -> Group:
        def rank(name: str) -> tuple[object, ...]:
            # By lot, so that not every group has the same standby.
            lot = hashlib.sha256(f"{draft.router_id} {name}".encode()).digest()
            return self._unfitness(name), name != draft.home, lot

        ranked = tuple(sorted(draft.candidates, key=rank)[: len(PRIORITIES)])
        former, term = list[str](), 0
        if before := draft.before:
            known = (*before.nodes, *before.former)
            former = [name for name in known if name in self._nodes and name not in ranked]
            term = before.term + (before.nodes[0] != ranked[0])
        addresses = tuple(in_order(draft.addresses))
        return Group(
            draft.router_id, draft.home, ranked, tuple(former[: len(PRIORITIES)]), addresses, term
        )
