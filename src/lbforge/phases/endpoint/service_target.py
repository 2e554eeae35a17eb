"""From the cluster file and the state to the Service that should be. Changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lbforge.cluster.connection import Session
from lbforge.cluster.desired.endpoint import KEY, addresses_of
from lbforge.config.model import ClusterConfig, Node, Role
from lbforge.config.parse.values import as_ip
from lbforge.config.sections.endpoint import Family, family_of, why_unusable
from lbforge.config.sections.service_endpoint import ServiceEndpoint
from lbforge.errors import InputError, RefusedError
from lbforge.phases.endpoint.management.keeper import Keeper
from lbforge.phases.endpoint.management.manifests import FAMILIES, Wanted
from lbforge.phases.endpoint.management.places import configured_place
from lbforge.phases.endpoint.management.site import Site
from lbforge.state.model import State, StoredService


@dataclass(frozen=True)
class Target:
    site: Site
    keeper: Keeper
    record: StoredService
    retired: tuple[StoredService, ...]
    """Services in other places, which are to be released."""
    insecure: bool


@contextmanager
def open_target(session: Session, settings: ServiceEndpoint, state: State) -> Iterator[Target]:
    """`state` is as the run wants it: its endpoint's name has been resolved."""
    config = session.config
    block, endpoint = config.control_plane_endpoint, state.endpoint
    assert block
    assert endpoint
    last = last_service(state)
    place = configured_place(config, settings, last)
    address = endpoint.address if block.host else last.address if last else None
    if address and block.ip_family not in (None, family_of(address)):
        address = None
    family = family_of(address) if address else block.ip_family or _usual_family(config, settings)
    listed = backend_addresses(config, settings, state, family)
    record = place.record
    wanted = Wanted(
        state.cluster_id,
        config.cluster_name,
        record.name,
        settings,
        block.port,
        family,
        address,
        listed,
    )
    with place.open(session.transport, state.cluster_id) as site:
        keeper = Keeper(site, wanted)
        known = next((r for r in state.services if r.location == record.location), None)
        if not known and last and keeper.live and last.location[1:] == record.location[1:]:
            known = last  # The same management cluster under a new URL.
        if last and last.address and not known and not block.host:
            raise RefusedError(
                f"the file would move {last} to {record}",
                hint=f"to move it, set {KEY}.host: to {last.address}, or to a new address",
            )
        yield Target(
            site,
            keeper,
            replace(record, address=known.address if known else None),
            tuple(r for r in state.services if r is not known),
            place.context.cluster.insecure_skip_tls_verify,
        )


def last_service(state: State) -> StoredService | None:
    """The newest that has had an address; failing that, the newest."""
    return max(reversed(state.services), key=lambda record: bool(record.address), default=None)


def backend_addresses(
    config: ClusterConfig, settings: ServiceEndpoint, state: State, family: Family
) -> dict[str, str]:
    found: dict[str, str] = {}
    problems = []
    for node in config.with_role(Role.CONTROLPLANE):
        try:
            address = _backend(node, settings, state, family)
            if twin := next((name for name in found if found[name] == address), None):
                raise ValueError(f"{twin} has {address} too")
            found[node.name] = address
        except ValueError as error:
            problems.append(f"{node.name}: {error}")
    if problems:
        raise InputError(
            f"the Service needs one {FAMILIES[family]} address for each control-plane host",
            details=problems,
            hint=f"it lists their `{settings.backend_address}`; "
            f"see {KEY}.service.backend_address and {KEY}.ip_family",
        )
    return found


def _backend(node: Node, settings: ServiceEndpoint, state: State, family: Family) -> str:
    given: str = getattr(node, settings.backend_address)
    known = state.hosts[node.name].ip if node.name in state.hosts else ""
    own = [known] if as_ip(known) and family_of(known) == family else []
    if as_ip(given):
        if family_of(given) != family:
            raise ValueError(f"{given} is not an {FAMILIES[family]} address")
        addresses = [given]
    elif own and settings.backend_address == "internal_address":
        addresses = own  # Internal names are resolved on the hosts.
    else:
        try:
            addresses = addresses_of(given, family)
        except OSError as error:
            # As behind a bastion, where only the hosts' side knows the names.
            if not (own and given == node.internal_address):
                raise ValueError(f"{given} does not resolve: {error.strerror or error}") from None
            addresses = own
    address = known if known in addresses else addresses[0]
    if reason := why_unusable(address):
        raise ValueError(reason)
    return address


def _usual_family(config: ClusterConfig, settings: ServiceEndpoint) -> Family:
    given = [getattr(n, settings.backend_address) for n in config.with_role(Role.CONTROLPLANE)]
    return "ipv6" if any(":" in address for address in given) else "ipv4"
