"""Making sure that a new virtual address is free, and choosing its VRRP router id."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lbforge.cluster.desired.endpoint import KEY, with_endpoint
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.effects import Effects
from lbforge.engine.phase import Phase, Problem
from lbforge.engine.steps import Task
from lbforge.errors import RefusedError
from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError
from lbforge.parallel import run_each
from lbforge.phases.endpoint.vrrp_checks import (
    endpoint_in_use,
    is_our_address,
    reachable_servers,
    subnet_of,
    vrrp_problems,
)
from lbforge.services import agent
from lbforge.services.cluster import Member
from lbforge.state.model import StoredEndpoint


@dataclass(frozen=True)
class Neighbours:
    owners: Sequence[str]
    """Whatever answers on the address already."""
    routers: Mapping[int, str]
    """Who else sends VRRP adverts, by router id."""


@dataclass(frozen=True)
class Claim(Task):
    router_id: int | None = field(kw_only=True)


def neighbours(want: Desired, observer: Observer) -> Neighbours | None:
    """A probe: what the control-plane hosts hear on their network."""
    seen = observer.seen
    if not (endpoint := _unclaimed(want, seen)) or any(vrrp_problems(want, seen)):
        return None
    address, servers = str(endpoint.address), reachable_servers(want, seen)
    if not observer.provide(want, {m.name: (want.cluster.images["agent"],) for m in servers}):
        return None
    observer.session.progress.phase(f"Checking that {address} is free")
    surveys = run_each(lambda member: _survey(want, observer, member, address), servers)
    runs_ours = endpoint_in_use(seen) or is_our_address(seen, address)
    own = {member.ip for member in servers} if runs_ours else set()
    return Neighbours(
        sorted({owner for found in surveys for owner in found["owners"]}),
        {id_: ip for found in surveys for id_, ip in found["routers"] if ip not in own},
    )


class VirtualAddress(Phase[Claim]):
    title = "the API's virtual address"
    probes = (neighbours,)

    def check(self, want: Desired, seen: Observed) -> Iterator[Problem]:
        endpoint, heard = _unclaimed(want, seen), seen[neighbours]
        if not (endpoint and heard):
            return
        problems, address = [], str(endpoint.address)
        if heard.owners and not is_our_address(seen, address):
            where = want.config.locate(f"{KEY}.host")
            problems.append(f"{', '.join(heard.owners)} already answers on {address} ({where})")
        router_id = _router_id(want, endpoint, heard)
        if _has_new_id(endpoint, seen) and router_id in heard.routers:
            problems.append(
                f"{heard.routers[router_id]} already uses VRRP router id {router_id}; "
                f"set {KEY}.vrrp.router_id to a free one"
            )
        if problems:
            yield RefusedError(
                "the endpoint cannot be claimed:",
                details=problems,
                hint="the cluster was not changed",
            )

    def decide(self, want: Desired, seen: Observed) -> Iterator[Claim]:
        if endpoint := _unclaimed(want, seen):
            heard = seen[neighbours]
            text = (
                f"claim {endpoint.address}" if heard else f"check that {endpoint.address} is free"
            )
            yield Claim(
                text,
                routine=bool(heard),
                router_id=_router_id(want, endpoint, heard) if heard else None,
            )

    def act(self, steps: Sequence[Claim], effects: Effects) -> None:
        (claim,), endpoint = steps, effects.want.state.endpoint
        assert endpoint is not None
        assert claim.router_id, "a run that may deliver images has probed by now"
        effects.aim(with_endpoint(effects.want, replace(endpoint, router_id=claim.router_id)))


def free_router_id(cluster_id: str, taken: set[int]) -> int:
    """The search starts at random, as others' unicast adverts cannot be heard."""
    ids = [(int(cluster_id, 16) + step) % 255 + 1 for step in range(255)]
    return min(ids, key=lambda router_id: router_id in taken)


def _unclaimed(want: Desired, seen: Observed) -> StoredEndpoint | None:
    """The endpoint, unless its address and router id are both ours already."""
    endpoint = want.state.endpoint
    if not (endpoint and endpoint.provider == "vrrp" and endpoint.address):
        return None
    is_new = _has_new_id(endpoint, seen) or not is_our_address(seen, endpoint.address)
    return endpoint if is_new else None


def _has_new_id(endpoint: StoredEndpoint, seen: Observed) -> bool:
    before = endpoint_in_use(seen)
    return before is None or before.router_id != endpoint.router_id


def _router_id(want: Desired, endpoint: StoredEndpoint, heard: Neighbours) -> int:
    return endpoint.router_id or free_router_id(want.state.cluster_id, set(heard.routers))


def _survey(want: Desired, observer: Observer, member: Member, address: str) -> dict[str, Any]:
    host, subnet = observer.host(member.name), subnet_of(want, observer.seen, member, address)
    assert subnet is not None
    observer.session.progress.host(member.name, f"listening on {subnet.interface}")
    command = [*agent.COMMAND, "survey", member.ip, subnet.interface, address]
    image = want.cluster.images["agent"]
    with containers.running_task(host, image, command, CapAdd=["NET_ADMIN", "NET_RAW"]) as task:
        with host.docker.doing("survey the network"):
            host.docker.wait(task, timeout=120)
        lines = containers.log_lines(host, task, 10)
    try:
        return dict(json.loads(lines[-1]))
    except (ValueError, IndexError):
        raise HostError(f"{member.name}: could not survey the network", details=lines) from None
