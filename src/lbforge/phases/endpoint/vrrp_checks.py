"""Whether the control-plane hosts can hold the virtual address."""

from collections.abc import Iterator
from ipaddress import ip_address

from lbforge.balancer.haproxy import API_PORT
from lbforge.balancer.keepalived import host_prefix
from lbforge.cluster.desired.endpoint import KEY
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observed import Observed
from lbforge.config.sections.ranges import labelled
from lbforge.hosts.subnets import Subnet
from lbforge.services import haproxy, keepalived
from lbforge.services.cluster import Member
from lbforge.state.model import StoredEndpoint


def vrrp_problems(want: Desired, seen: Observed) -> Iterator[str]:
    """Those that the hosts' facts show."""
    endpoint = want.state.endpoint
    if not (endpoint and endpoint.provider == "vrrp" and endpoint.address):
        return
    address, before = endpoint.address, endpoint_in_use(seen)
    what = f"the endpoint's address {address} ({want.config.locate(f'{KEY}.host')})"
    for label, network in labelled(want.config.pod_ranges, want.config.service_ranges):
        if ip_address(address) in network:
            yield f"{what} is in {label}"
    is_new = not is_our_address(seen, address)
    if (
        before
        and before.address == address
        and (before.router_id, before.multicast) != (endpoint.router_id, endpoint.multicast)
    ):
        yield (
            f"{KEY}.vrrp: hosts that differ in router_id or multicast would each hold {address}; "
            f"to change either, run `up` once without {KEY}"
        )
    for member in want.cluster.members:
        host = seen.hosts.get(member.name)
        has_it = host is not None and host.facts.has_address(address)
        if address in (member.ip, member.node.address) or (is_new and has_it):
            yield f"{member.name}: {what} is one of its own; choose a free one"
    for member in reachable_servers(want, seen):
        subnet = subnet_of(want, seen, member, address)
        if subnet is None:
            interfaces = _interfaces(want, seen, member, address)
            yield f"{member.name}: {what} is on no subnet of {interfaces}"
        elif subnet.network.num_addresses > 2 and ip_address(address) in _ends(subnet):
            yield f"{member.name}: {what} is reserved in its subnet {subnet.network}"
        if _port_is_taken(want, seen, member, endpoint.port, before):
            where = want.config.locate(f"{KEY}.port")
            yield f"{member.name}: the endpoint's port {endpoint.port} ({where}) is in use"


def endpoint_in_use(seen: Observed) -> StoredEndpoint | None:
    """The endpoint that an earlier run claimed."""
    before = seen.stored.endpoint if seen.stored and seen.stored.stage != "planned" else None
    return before if before and before.provider == "vrrp" else None


def _running(seen: Observed) -> set[str]:
    """The environment of our keepalived. After a failed change, it is not the state's endpoint."""
    found = (host.containers.get(keepalived.NAME) for host in seen.hosts.values())
    return {entry for container in found if container for entry in container["Config"]["Env"]}


def is_our_address(seen: Observed, address: str) -> bool:
    before = endpoint_in_use(seen)
    claimed = before is not None and before.address == address
    return claimed or f"ADDRESS={host_prefix(address)}" in _running(seen)


def reachable_servers(want: Desired, seen: Observed) -> list[Member]:
    return [member for member in want.cluster.control_planes if member.name in seen.hosts]


def _given_interface(want: Desired) -> str | None:
    wanted = want.config.control_plane_endpoint
    return wanted.vrrp.interface if wanted else None


def subnet_of(want: Desired, seen: Observed, member: Member, address: str) -> Subnet | None:
    for subnet in seen.hosts[member.name].facts.subnets:
        if (
            _given_interface(want) in (None, subnet.interface)
            and ip_address(address) in subnet.network
        ):
            return subnet
    return None


def _ends(subnet: Subnet) -> tuple[object, ...]:
    network = subnet.network
    return (network[0], network[-1]) if network.version == 4 else (network[0],)


def _interfaces(want: Desired, seen: Observed, member: Member, address: str) -> str:
    has = [
        f"{network} on {interface}"
        for interface, network in seen.hosts[member.name].facts.subnets
        if network.version == ip_address(address).version
        and not (network.is_link_local or network.is_multicast)
    ]
    given = _given_interface(want)
    where = f"its interface {given}" if given else "its interfaces"
    return f"{where}; it has {', '.join(has) or 'none in that family'}"


def _port_is_taken(
    want: Desired, seen: Observed, member: Member, port: int, before: StoredEndpoint | None
) -> bool:
    if port == API_PORT or (before and before.port == port) or f"PORT={port}" in _running(seen):
        return False
    others = (p for p in want.plans[member.name].processes.values() if p.name != haproxy.NAME)
    listening = seen.hosts[member.name].facts.listening
    return ("tcp", port) in listening or any(port in process.ports for process in others)
