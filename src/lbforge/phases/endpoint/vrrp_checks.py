"""Whether the control-plane hosts can hold the virtual address, and under which router id."""

import json
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

from lbforge.balancer.haproxy import API_PORT
from lbforge.balancer.keepalived import host_prefix
from lbforge.cluster.deliver import deliver
from lbforge.cluster.desired_endpoint import KEY
from lbforge.cluster.run import Run
from lbforge.config.sections.ranges import labelled
from lbforge.errors import RefusedError
from lbforge.hosts.docker import containers
from lbforge.hosts.errors import HostError
from lbforge.hosts.subnets import Subnet
from lbforge.parallel import run_each
from lbforge.services import agent, haproxy, keepalived
from lbforge.services.cluster import Member
from lbforge.state.model import StoredEndpoint


def vrrp_problems(run: Run) -> Iterator[str]:
    """Those that the hosts' facts show."""
    endpoint = run.state.endpoint
    if not (endpoint and endpoint.provider == "vrrp" and endpoint.address):
        return
    address, before = endpoint.address, _in_use(run)
    what = f"the endpoint's address {address} ({run.config.locate(f'{KEY}.host')})"
    for label, network in labelled(run.config.pod_ranges, run.config.service_ranges):
        if ip_address(address) in network:
            yield f"{what} is in {label}"
    is_new = not _is_ours(run, address)
    if (
        before
        and before.address == address
        and (before.router_id, before.multicast) != (endpoint.router_id, endpoint.multicast)
    ):
        yield (
            f"{KEY}.vrrp: hosts that differ in router_id or multicast would each hold {address}; "
            f"to change either, run `up` once without {KEY}"
        )
    for member in run.cluster.members:
        host = run.hosts.get(member.name)
        has_it = host is not None and host.facts.has_address(address)
        if address in (member.ip, member.node.address) or (is_new and has_it):
            yield f"{member.name}: {what} is one of its own; choose a free one"
    for member in _reachable_servers(run):
        subnet = _subnet(run, member, address)
        if subnet is None:
            yield f"{member.name}: {what} is on no subnet of {_interfaces(run, member, address)}"
        elif subnet.network.num_addresses > 2 and ip_address(address) in _ends(subnet):
            yield f"{member.name}: {what} is reserved in its subnet {subnet.network}"
        if _port_is_taken(run, member, endpoint.port, before):
            where = run.config.locate(f"{KEY}.port")
            yield f"{member.name}: the endpoint's port {endpoint.port} ({where}) is in use"


def claim_address(run: Run, endpoint: StoredEndpoint) -> StoredEndpoint:
    """Make sure that the address is free and settle the router id, unless both are ours already."""
    address, before = endpoint.address, _in_use(run)
    assert address is not None
    new_address = not _is_ours(run, address)
    new_id = before is None or before.router_id != endpoint.router_id
    if not (new_address or new_id):
        return endpoint
    run.progress.phase(f"Checking that {address} is free")
    servers = _reachable_servers(run)
    needed = {member.name: (run.cluster.images["agent"],) for member in servers}
    deliver(run.session, run.cluster.versions, needed)
    surveys = run_each(lambda member: _survey(run, member, address), servers)

    own = {member.ip for member in servers} if before or not new_address else set()
    heard = {id_: ip for found in surveys for id_, ip in found["routers"] if ip not in own}
    owners = sorted({owner for found in surveys for owner in found["owners"]})
    problems = []
    if new_address and owners:
        where = run.config.locate(f"{KEY}.host")
        problems.append(f"{', '.join(owners)} already answers on {address} ({where})")
    router_id = endpoint.router_id or free_router_id(run.state.cluster_id, set(heard))
    if new_id and router_id in heard:
        problems.append(
            f"{heard[router_id]} already uses VRRP router id {router_id}; "
            f"set {KEY}.vrrp.router_id to a free one"
        )
    if problems:
        raise RefusedError(
            "the endpoint cannot be claimed:", details=problems, hint="the cluster was not changed"
        )
    return replace(endpoint, router_id=router_id)


def free_router_id(cluster_id: str, taken: set[int]) -> int:
    """The search starts at random, as others' unicast adverts cannot be heard."""
    ids = [(int(cluster_id, 16) + step) % 255 + 1 for step in range(255)]
    return min(ids, key=lambda router_id: router_id in taken)


def _in_use(run: Run) -> StoredEndpoint | None:
    """The endpoint that an earlier run claimed."""
    before = run.stored.endpoint if run.stored and run.stored.stage != "planned" else None
    return before if before and before.provider == "vrrp" else None


def _running(run: Run) -> set[str]:
    """The environment of our keepalived. After a failed change, it is not the state's endpoint."""
    found = (seen.containers.get(keepalived.NAME) for seen in run.observed.values())
    return {entry for container in found if container for entry in container["Config"]["Env"]}


def _is_ours(run: Run, address: str) -> bool:
    before = _in_use(run)
    claimed = before is not None and before.address == address
    return claimed or f"ADDRESS={host_prefix(address)}" in _running(run)


def _reachable_servers(run: Run) -> list[Member]:
    return [member for member in run.cluster.control_planes if member.name in run.hosts]


def _given_interface(run: Run) -> str | None:
    wanted = run.config.control_plane_endpoint
    return wanted.vrrp.interface if wanted else None


def _subnet(run: Run, member: Member, address: str) -> Subnet | None:
    for subnet in run.hosts[member.name].facts.subnets:
        if (
            _given_interface(run) in (None, subnet.interface)
            and ip_address(address) in subnet.network
        ):
            return subnet
    return None


def _ends(subnet: Subnet) -> tuple[object, ...]:
    network = subnet.network
    return (network[0], network[-1]) if network.version == 4 else (network[0],)


def _interfaces(run: Run, member: Member, address: str) -> str:
    has = [
        f"{network} on {interface}"
        for interface, network in run.hosts[member.name].facts.subnets
        if network.version == ip_address(address).version
        and not (network.is_link_local or network.is_multicast)
    ]
    given = _given_interface(run)
    where = f"its interface {given}" if given else "its interfaces"
    return f"{where}; it has {', '.join(has) or 'none in that family'}"


def _port_is_taken(run: Run, member: Member, port: int, before: StoredEndpoint | None) -> bool:
    if port == API_PORT or (before and before.port == port) or f"PORT={port}" in _running(run):
        return False
    others = (p for p in run.plans[member.name].processes.values() if p.name != haproxy.NAME)
    listening = run.hosts[member.name].facts.listening
    return ("tcp", port) in listening or any(port in process.ports for process in others)


def _survey(run: Run, member: Member, address: str) -> dict[str, Any]:
    host, subnet = run.hosts[member.name], _subnet(run, member, address)
    assert subnet is not None
    run.progress.host(member.name, f"listening on {subnet.interface}")
    command = [*agent.COMMAND, "survey", member.ip, subnet.interface, address]
    image = run.cluster.images["agent"]
    with containers.running_task(host, image, command, CapAdd=["NET_ADMIN", "NET_RAW"]) as task:
        with host.docker.doing("survey the network"):
            host.docker.wait(task, timeout=120)
        lines = containers.log_lines(host, task, 10)
    try:
        return dict(json.loads(lines[-1]))
    except (ValueError, IndexError):
        raise HostError(f"{member.name}: could not survey the network", details=lines) from None
