"""Every address that lbforge holds, from a host that does not hold it."""

from ipaddress import ip_address

from lbforge.balancer.layout import Forward
from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.trial import Trial
from lbforge.engine.addresses import AddressStatus, address_statuses, read_layout
from lbforge.parallel import run_each
from lbforge.phases.endpoint.status import endpoint_status
from lbforge.plan.findings import Finding, judged
from lbforge.state.model import State

ENDPOINT, ADDRESS = "endpoint", "address"


def endpoint_findings(trial: Trial, state: State) -> list[Finding]:
    if (status := endpoint_status(trial.session, state)) is None:
        return []
    holder = status.holders[0] if status.holders else None
    fault = "; ".join(status.problems) or None
    return [judged(ENDPOINT, holder, fault, f"{status.url} leads to an API server")]


def address_findings(trial: Trial) -> list[Finding]:
    layout = read_layout(trial.kube)
    return run_each(
        lambda status: _examine(trial, status, layout.forwards.get(status.address)),
        address_statuses(layout, trial.session.fleet.hosts),
    )


def _examine(trial: Trial, status: AddressStatus, forward: Forward | None) -> Finding:
    address, what = status.address, f"{status.address} of {status.owner}"
    holder = status.holders[0] if status.holders else None
    if len(status.holders) != 1:
        cause = "VRRP between them is probably blocked" if holder else "check lbforge-vips"
        fault = f"{what} is held by {' and '.join(status.holders) or 'no host'}: {cause}"
        return Finding(ADDRESS, holder, False, fault)
    neighbours = (
        (name, subnet.interface)
        for name in trial.pods
        if not (facts := trial.session.fleet.hosts[name].facts).has_address(address)
        for subnet in facts.subnets
        if ip_address(address) in subnet.network
    )
    if (neighbour := next(neighbours, None)) is None:
        return Finding(ADDRESS, holder, True, f"{what} is held; no other node is on its subnet")
    client, interface = neighbour
    own, seconds = trial.pods[client].prober, trial.timeouts.connection
    if own.on_host(prober.find_neighbour, address, interface, seconds).result().fault:
        fault = f"{what} does not answer ARP or NDP from {client}: the network may filter it"
        return Finding(ADDRESS, holder, False, fault)
    # A LoadBalancer Service's ports cannot be tried, as the client's own kube-proxy serves them.
    jobs = {
        listener.port: own.on_host(prober.connect, address, listener.port, None, seconds)
        for listener in (forward.listeners if forward else ())
        if listener.protocol == "TCP" and any(server.ready for server in listener.servers)
    }
    faults = [
        f"port {port}: {job.result().fault}" for port, job in jobs.items() if job.result().fault
    ]
    failure = f"{what} fails from {client} ({'; '.join(faults)}): check {holder}'s firewall"
    return judged(ADDRESS, holder, failure if faults else None, f"{what} answers {client}")
