"""Who leads etcd and the controllers, so that the lead has to move only once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from lbforge.cluster.run import Run
from lbforge.engine.api_wait import wait_on_api
from lbforge.errors import LbforgeError
from lbforge.etcd.client import member_status
from lbforge.hosts.host import Host

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
ELECTION_SECONDS = 120


def etcd_leader(run: Run) -> str | None:
    for member in run.cluster.etcd_members:
        with suppress(LbforgeError):
            if (host := run.hosts.get(member.name)) and member_status(run.access.etcd(host)).leader:
                return member.name
    return None


def lease_holder(run: Run, component: str, outgoing: Host | None = None) -> tuple[str | None, str]:
    """The host whose process holds the lease, if that can be told for sure, and its identity."""
    identity = ""
    with suppress(LbforgeError):
        identity = run.access.kube.get(f"{_LEASES}/{component}")["spec"].get("holderIdentity") or ""
    # An identity is HOSTNAME_UUID. Hosts may share a hostname, and an unreachable one's is unknown.
    hosts = [run.hosts.get(member.name) for member in run.cluster.control_planes]
    hosts += [outgoing] if outgoing else []
    named = [h.name for h in hosts if h and h.info.get("Name") == identity.rpartition("_")[0]]
    return (named[0] if len(named) == 1 and all(hosts) else None), identity


@contextmanager
def handing_over(
    run: Run, name: str, component: str, outgoing: Host | None = None
) -> Iterator[None]:
    """Free the lease of the process that the block stops; it would take 15 s to expire."""
    host, identity = lease_holder(run, component, outgoing)
    yield
    if host == name:
        still_its = {"op": "test", "path": "/spec/holderIdentity", "value": identity}
        freed = {"op": "replace", "path": "/spec/holderIdentity", "value": ""}
        with suppress(LbforgeError):
            run.access.kube.patch(f"{_LEASES}/{component}", [still_its, freed], "json")


def wait_for_leaders(run: Run, components: Iterable[str]) -> None:
    """One on standby looks healthy whether or not it can do the job."""
    renewals: dict[str, set[str]] = {component: set() for component in components}

    def obstacle() -> str | None:
        for component, seen in renewals.items():
            lease = run.access.kube.find(f"{_LEASES}/{component}")
            if lease and lease["spec"].get("holderIdentity"):
                seen.add(lease["spec"].get("renewTime"))
        idle = [component for component, seen in renewals.items() if len(seen) < 2]
        return f"no {' and no '.join(idle)} renews its lease" if idle else None

    wait_on_api(obstacle, seconds=ELECTION_SECONDS, failure="no leader was elected")
