"""When a rollout cannot keep the API up."""

from collections.abc import Collection, Iterator

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.kubeconfig import api_url
from lbforge.cluster.observed import Observed
from lbforge.engine.steps import Outage
from lbforge.plan import waves as stages
from lbforge.plan.waves import Stage
from lbforge.services import apiserver, etcd


def outages(want: Desired, seen: Observed, stopped: Collection[Stage]) -> Iterator[Outage]:
    """Hosts that leave are still there during the rollout, and of those that join, only etcd."""
    departing = {**seen.leaving, **seen.hosts}
    departing = {d.host: departing[d.host] for d in want.departures if d.host in departing}
    members = {member.name for member in want.cluster.etcd_members}
    members |= {name for name, host in departing.items() if host.runs(etcd.NAME)}
    servers = {server.name for server in want.cluster.control_planes} - seen.newcomers
    if stages.ETCD in stopped and len(members) < 3:
        has = "one member" if len(members) == 1 else "two members, and needs both"
        yield Outage(f"the API will have an outage while etcd restarts, as etcd has only {has}")
    if len(servers) != 1:
        return
    # No wave shows it yet: a Service's address goes into the certificate once it is known.
    endpoint = want.state.endpoint
    awaits_address = endpoint and endpoint.host is None and want.state.stage == "formed"
    if (stages.API_SERVERS in stopped or awaits_address) and not any(
        host.runs(apiserver.NAME) for name, host in departing.items() if name not in servers
    ):
        yield Outage(
            f"the API will have an outage while its only server, on {min(servers)}, restarts"
        )
    if stages.KEEPALIVED in stopped:
        yield Outage(f"the API's address will be gone while keepalived restarts on {min(servers)}")


def moved_endpoint(want: Desired, seen: Observed) -> Iterator[Outage]:
    """lbforge serves one address at a time. Someone else's balancer stays as it is."""
    old, new = seen.stored and seen.stored.endpoint, want.state.endpoint
    if seen.is_new or not (old and old.address) or old.provider == "external":
        return
    stays = new and new.port == old.port and (new.address or new.host) in (old.address, old.host)
    if not stays:
        where = api_url(old.address, old.port)
        yield Outage(f"the API will stop answering on {where}; its clients need the new kubeconfig")
