"""Giving Services addresses from the pools. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from lbforge.agent.addresses.sources import Service
from lbforge.agent.events import Notice
from lbforge.agent.settings.addresses import Pool, Span
from lbforge.agent_api.reference import ObjectReference
from lbforge.balancer.layout import canonical, parsed, version_of


class UnmetError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Allocation:
    """First `keep`, then whoever else has addresses may `claim` them, then `assign`.

    A Service whose new wish cannot be met keeps the address that it has.
    """

    def __init__(self, pools: Sequence[Pool], reserved_for: Callable[[str], str | None]) -> None:
        self._pools = pools
        self._reserved_for = reserved_for
        self._held: dict[str, dict[int, str]] = {}
        self._unseen: dict[Span, Iterator[str]] = {}
        self._set_aside: dict[str, ObjectReference] = {}
        self.owners: dict[str, ObjectReference] = {}
        self.notices: list[Notice] = []

    def addresses_of(self, service: Service) -> tuple[str, ...]:
        held = self._held.get(service.owner.uid, {})
        return tuple(held[family] for family in service.families if family in held)

    def user_of(self, address: str) -> str | None:
        owner = self.owners.get(address) or self._set_aside.get(address)
        return str(owner) if owner else self._reserved_for(address)

    def claim(self, address: str, owner: ObjectReference) -> None:
        self.owners[address] = owner

    def set_aside(self, address: str, owner: ObjectReference) -> None:
        """Not announced, and not to be given away either."""
        self._set_aside[address] = owner

    def keep(self, services: Sequence[Service], before: Mapping[str, ObjectReference]) -> None:
        """By the last layout. A status counts after that, as when the layout was lost."""
        by_uid = {service.owner.uid: service for service in services}
        had = [(by_uid[o.uid], address) for address, o in before.items() if o.uid in by_uid]
        shown = [(s, text) for s in services for text in s.published if text not in before]
        for service, text in had + shown:
            with suppress(ValueError):
                address = canonical(text)
                family, held = version_of(address), self._held.get(service.owner.uid, {})
                pooled = any(pool.covers(address) for pool in self._pools)
                if pooled and family in {*service.families} - {*held} and not self.user_of(address):
                    self._give(service, address)
        # kube-proxy goes by the status, so an address is free only once none shows it.
        for service in services:
            for text in service.published:
                self._set_aside.setdefault(text, service.owner)

    def assign(self, services: Sequence[Service]) -> None:
        # Those that ask for an address first, so that no other is given it by chance.
        for service in sorted(services, key=lambda s: (not s.requested, s.created, s.owner)):
            try:
                self._serve(service)
            except UnmetError as unmet:
                kept = ", ".join(self.addresses_of(service))
                message = f"{unmet}; it keeps {kept}" if kept else str(unmet)
                self.notices.append(Notice(service.owner, unmet.reason, message))

    def _serve(self, service: Service) -> None:
        pools = [pool for pool in self._pools if service.pool in (None, pool.name)]
        if not pools:
            known = ", ".join(pool.name for pool in self._pools)
            raise UnmetError("UnknownPool", f"there is no pool {service.pool!r}, only {known}")
        wanted = self._requests(service, pools)
        held = self._held.get(service.owner.uid, {})
        open_pools = [pool for pool in pools if service.pool or pool.auto_assign]
        for family in (family for family in service.families if family not in wanted):
            if family in held and any(pool.covers(held[family]) for pool in pools):
                continue
            if address := self._free(open_pools, family):
                wanted[family] = address
            elif family == service.families[0] or service.needs_all_families:
                names = ", ".join(pool.name for pool in open_pools)
                where = f"pool {names}" if names else "a pool with auto_assign"
                raise UnmetError("PoolExhausted", f"no IPv{family} address is free in {where}")
        for address in wanted.values():
            self._give(service, address)

    def _requests(self, service: Service, pools: Sequence[Pool]) -> dict[int, str]:
        wanted: dict[int, str] = {}
        for text in service.requested:
            try:
                address = canonical(text)
            except ValueError:
                raise UnmetError("BadRequest", f"{text[:80]!r} is not an IP address") from None
            family = version_of(address)
            if family not in service.families:
                raise UnmetError("BadRequest", f"{address} is not of the Service's ipFamilies")
            if wanted.setdefault(family, address) != address:
                raise UnmetError("BadRequest", f"it asks for more than one IPv{family} address")
            if not any(pool.covers(address) for pool in pools):
                where = f"not in pool {service.pool}" if service.pool else "in no pool"
                raise UnmetError("BadRequest", f"{address} is {where}")
            is_own = (self.owners.get(address) or self._set_aside.get(address)) == service.owner
            if user := (self._reserved_for if is_own else self.user_of)(address):
                raise UnmetError("AddressInUse", f"{address} is taken by {user}")
        return wanted

    def _free(self, pools: Sequence[Pool], family: int) -> str | None:
        """The lowest. Each span is walked once, however many Services ask."""
        for span in (s for pool in pools for s in pool.spans if version_of(s.first) == family):
            for address in self._unseen.setdefault(span, _walk(span)):
                if not self.user_of(address):
                    self._unseen[span] = _walk(Span(address, span.last))
                    return address
        return None

    def _give(self, service: Service, address: str) -> None:
        held = self._held.setdefault(service.owner.uid, {})
        if previous := held.get(version_of(address)):
            del self.owners[previous]
        held[version_of(address)] = address
        self.owners[address] = service.owner


def _walk(span: Span) -> Iterator[str]:
    first = parsed(span.first)
    return (str(first + step) for step in range(int(parsed(span.last)) - int(first) + 1))
