"""The `service` provider's part in `status`."""

from lbforge.balancer.haproxy import API_PORT
from lbforge.cluster.connection import Session
from lbforge.cluster.kubeconfig import api_url
from lbforge.config.sections.endpoint import family_of
from lbforge.errors import LbforgeError
from lbforge.kube.client import Object
from lbforge.phases.endpoint.management.manifests import FINALIZER, granted
from lbforge.phases.endpoint.management.places import remembered_place, service_settings
from lbforge.phases.endpoint.management.site import Site
from lbforge.phases.endpoint.service_target import backend_addresses, last_service
from lbforge.state.model import State, StoredEndpoint


def service_status(
    session: Session, state: State, endpoint: StoredEndpoint
) -> tuple[list[str], list[str]]:
    """The backends that the EndpointSlice lists, and what is wrong with it or the Service."""
    config, record = session.config, last_service(state)
    if record is None or record.address is None:
        return [], ["the Service has no address yet; run `lbforge up`"]
    listed: list[str] = []
    problems = []
    try:
        with remembered_place(config, record).open(session.transport, state.cluster_id) as site:
            problems += _service_problems(site, endpoint.address or record.address, endpoint.port)
            listed = _listed(site.find("EndpointSlice"))
        if settings := service_settings(config):
            due = backend_addresses(config, settings, state, family_of(record.address))
            name = site.describe("EndpointSlice")
            problems += [
                f"{name} lacks {host} ({address})"
                for host, address in due.items()
                if address not in listed and host in state.hosts
            ] + [
                f"{name} lists {address}, which is no control-plane host in the file"
                for address in listed
                if address not in due.values()
            ]
    except LbforgeError as error:
        problems.append("; ".join([error.message, *error.details]))
    return [api_url(address, API_PORT).removeprefix("https://") for address in listed], problems


def _service_problems(site: Site, address: str, port: int) -> list[str]:
    if (live := site.find()) is None:
        return [f"{site.describe()} is missing"]
    metadata, addresses = live["metadata"], granted(live, family_of(address))
    ports = [entry["port"] for entry in live["spec"].get("ports", ())]
    faults = {
        "is being deleted; `lbforge up` makes it again": "deletionTimestamp" in metadata,
        "has lost its finalizer": FINALIZER not in metadata.get("finalizers", ()),
        "has a selector, which adds other backends": bool(live["spec"].get("selector")),
        f"does not serve port {port}": port not in ports,
        f"has {', '.join(addresses) or 'no address'}, not {address}": address not in addresses,
    }
    return [f"{site.describe()} {fault}" for fault, found in faults.items() if found]


def _listed(endpoint_slice: Object | None) -> list[str]:
    entries = (endpoint_slice or {}).get("endpoints") or ()
    return [entry["addresses"][0] for entry in entries]
