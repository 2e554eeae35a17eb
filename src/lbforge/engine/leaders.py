"""Who leads etcd and the controllers, so that the lead has to move only once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.observer import Observer
from lbforge.engine.api_wait import wait_on_api
from lbforge.engine.effects import Effects
from lbforge.errors import LbforgeError
from lbforge.etcd.client import member_status
from lbforge.etcd.members import Peer, pass_lead

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def etcd_leader(want: Desired, observer: Observer) -> str | None:
    for member in want.cluster.etcd_members:
        with suppress(LbforgeError):
            is_there = member.name in observer.seen.hosts
            if is_there and member_status(observer.etcd(member.name)).leader:
                return member.name
    return None


def lease_holder(
    want: Desired, observer: Observer, component: str, outgoing: str | None = None
) -> tuple[str | None, str]:
    """The host whose process holds the lease, if that can be told for sure, and its identity."""
    identity = ""
    with suppress(LbforgeError):
        identity = observer.kube.get(f"{_LEASES}/{component}")["spec"].get("holderIdentity") or ""
    # An identity is HOSTNAME_UUID. Hosts may share a hostname, and an unreachable one's is unknown.
    hosts = [observer.seen.hosts.get(member.name) for member in want.cluster.control_planes]
    hosts += [observer.last_seen(outgoing)] if outgoing else []
    named = [h.name for h in hosts if h and h.info.get("Name") == identity.rpartition("_")[0]]
    return (named[0] if len(named) == 1 and all(hosts) else None), identity


@contextmanager
def handing_over(
    effects: Effects, name: str, component: str, *, outgoing: bool = False
) -> Iterator[None]:
    """Free the lease of the process that the block stops; it would take 15 s to expire."""
    host, identity = lease_holder(
        effects.want, effects.observer, component, name if outgoing else None
    )
    yield
    if host == name:
        still_its = {"op": "test", "path": "/spec/holderIdentity", "value": identity}
        freed = {"op": "replace", "path": "/spec/holderIdentity", "value": ""}
        with suppress(LbforgeError):
            effects.kube.patch(f"{_LEASES}/{component}", [still_its, freed], "json")


def wait_for_leaders(
    effects: Effects, components: Iterable[str], seconds: float | None = None
) -> None:
    """One on standby looks healthy whether or not it can do the job."""
    renewals: dict[str, set[str]] = {component: set() for component in components}

    def obstacle() -> str | None:
        for component, seen in renewals.items():
            lease = effects.kube.find(f"{_LEASES}/{component}")
            if lease and lease["spec"].get("holderIdentity"):
                seen.add(lease["spec"].get("renewTime"))
        idle = [component for component, seen in renewals.items() if len(seen) < 2]
        return f"no {' and no '.join(idle)} renews its lease" if idle else None

    wait_on_api(
        obstacle,
        seconds=seconds or effects.timeouts.process_ready,
        key="process_ready",
        failure="no leader was elected",
    )


def pass_lead_on(effects: Effects, name: str, heir: Peer) -> None:
    """If this host's etcd leads. The others would elect one, only a second later."""
    with suppress(LbforgeError):
        if member_status(effects.observer.etcd(name)).leader:
            pass_lead(effects.etcd(name), heir)
