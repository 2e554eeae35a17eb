"""From `control_plane_endpoint` in the file to the endpoint in the state, and so in the plan."""

import socket
from dataclasses import replace

from lbforge.cluster.desired.model import Desired
from lbforge.config.model import ClusterConfig, Role
from lbforge.config.parse.values import as_ip
from lbforge.config.sections.endpoint import Family, family_of, why_unusable
from lbforge.errors import RefusedError
from lbforge.progress import Progress
from lbforge.services.cluster import Endpoint
from lbforge.state.model import State, StoredEndpoint

KEY = "control_plane_endpoint"


def known_endpoint(config: ClusterConfig, stored: State | None) -> StoredEndpoint | None:
    """What the file and the state say, without the network. The address may be open still."""
    wanted = config.control_plane_endpoint
    if wanted is None:
        return None
    before = stored.endpoint if stored else None
    if before is None or before.provider != wanted.provider:
        before = StoredEndpoint(provider=wanted.provider)
    address = before.address
    if wanted.host and as_ip(wanted.host):
        address = wanted.host
    elif wanted.host not in (None, before.host) or (
        address and wanted.ip_family not in (None, family_of(address))
    ):
        address = None
    servers = sorted(node.name for node in config.with_role(Role.CONTROLPLANE))
    arrivals = dict.fromkeys([*before.seniority, *servers])
    return replace(
        before,
        seniority=tuple(name for name in arrivals if name in servers),
        host=wanted.host or address,
        port=wanted.port,
        address=address,
        router_id=wanted.vrrp.router_id or before.router_id,
        multicast=wanted.vrrp.multicast,
    )


def resolve_endpoint(
    config: ClusterConfig, stored: State | None, progress: Progress
) -> StoredEndpoint | None:
    """The same, with a DNS name looked up again. Changes nothing."""
    endpoint, wanted = known_endpoint(config, stored), config.control_plane_endpoint
    if not (endpoint and wanted and wanted.host) or as_ip(wanted.host):
        return endpoint
    if wanted.provider == "external":
        return endpoint  # Nothing of ours needs the address.
    where = f"{KEY}.host ({config.locate(f'{KEY}.host')})"
    try:
        found = addresses_of(wanted.host, wanted.ip_family)
    except OSError as error:
        problem = f"{where}: {wanted.host} does not resolve: {error.strerror or error}"
        if endpoint.address is None:
            raise RefusedError(problem, hint="create the DNS record first") from None
        progress.warn(f"{problem}; keeping {endpoint.address}")
        return endpoint
    if endpoint.address in found:
        return endpoint
    if len(found) > 1:
        raise RefusedError(f"{where}: {wanted.host} has several addresses: {', '.join(found)}")
    if reason := why_unusable(found[0]):
        raise RefusedError(f"{where}: {wanted.host} resolves here, but {reason}")
    return replace(endpoint, address=found[0])


def addresses_of(name: str, family: Family | None) -> list[str]:
    """Sorted, and all of one family: the one asked for, else IPv4 if there are any."""
    found = {str(info[4][0]) for info in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}
    for candidate in (family,) if family else ("ipv4", "ipv6"):
        if chosen := sorted(address for address in found if family_of(address) == candidate):
            return chosen
    raise OSError(f"it has no {family} address")


def planned_endpoint(stored: StoredEndpoint | None) -> Endpoint | None:
    """None too while a provider has yet to supply the address."""
    if stored is None or stored.host is None:
        return None
    return Endpoint(
        stored.provider,
        stored.host,
        stored.port,
        stored.address,
        stored.router_id,
        stored.seniority,
    )


def with_endpoint(want: Desired, endpoint: StoredEndpoint) -> Desired:
    cluster = replace(want.cluster, endpoint=planned_endpoint(endpoint))
    return replace(want, state=replace(want.state, endpoint=endpoint)).at(cluster)
