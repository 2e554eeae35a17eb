"""Every address that lbforge holds, from a host that does not hold it."""

import time
from ipaddress import ip_address

from lbforge.balancer.layout import Layout
from lbforge.cluster.datapath import prober
from lbforge.cluster.datapath.trial import Trial
from lbforge.engine.addresses import AddressStatus, address_statuses, read_layout
from lbforge.parallel import attempt_each, run_each
from lbforge.phases.endpoint.status import endpoint_status
from lbforge.plan.findings import Finding, judged
from lbforge.state.model import State
from lbforge.waiting import Deadline

ENDPOINT, ADDRESS = "endpoint", "address"


def endpoint_findings(trial: Trial, state: State) -> list[Finding]:
    if (status := endpoint_status(trial.session, state)) is None:
        return []
    holder = status.holders[0] if status.holders else None
    fault = "; ".join(status.problems) or None
    return [judged(ENDPOINT, holder, fault, f"{status.url} leads to an API server")]


def address_findings(trial: Trial) -> list[Finding]:
    """An address that is new, or on its way to another host, gets a moment to arrive."""
    session, deadline = trial.session, Deadline(trial.timeouts.connection)
    while True:
        layout = read_layout(trial.kube)
        statuses = address_statuses(layout, session.fleet.hosts)
        placed = {address for group in layout.groups for address in group.addresses}
        unsettled = (s for s in statuses if s.address in placed and len(s.holders) != 1)
        if deadline.has_passed or not any(unsettled):
            break
        time.sleep(trial.timeouts.rollout_poll)
        attempt_each(lambda host: host.refresh_facts(session.paths), session.fleet.hosts.values())
    return run_each(lambda s: _examine(trial, layout, s, s.address in placed), statuses)


def _examine(trial: Trial, layout: Layout, status: AddressStatus, is_placed: bool) -> Finding:
    address, what = status.address, f"{status.address} of {status.owner}"
    holder, forward = status.holders[0] if status.holders else None, layout.forwards.get(address)
    if not (holder or is_placed):
        kind, namespace, name = layout.owners[address][:3]
        advice = f"see `kubectl -n {namespace} describe {kind.lower()} {name}`"
        return Finding(ADDRESS, None, False, f"no node can hold {what}; {advice}")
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
