"""Who is out of service, and whether the budget and the pods allow for more."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lbforge.cluster.desired.model import Desired
from lbforge.cluster.desired.strategy import drain_rules
from lbforge.cluster.observed import Observed
from lbforge.cluster.observer import Observer
from lbforge.engine.health import Ailments, ailments
from lbforge.engine.phase import Caution, Problem
from lbforge.errors import RefusedError
from lbforge.kube.client import Object
from lbforge.kube.drain import Obstacle, exhausted_budgets, select_pods
from lbforge.kube.nodes import cordon_owner, is_cordoned, nodes_by_name, why_not_ready
from lbforge.parallel import run_each
from lbforge.plan.budget import Budget
from lbforge.services import apiserver, etcd, kubelet

_VITAL = (etcd.NAME, apiserver.NAME, kubelet.NAME)
ROLLOUT = "rollout"
"""The owner of the cordons that the next run may lift."""


@dataclass(frozen=True)
class Drains:
    obstacles: Mapping[str, Sequence[Obstacle]] = field(default_factory=dict)
    """By host, the pods that would block its drain."""
    exhausted: Sequence[str] = ()
    """The PodDisruptionBudgets that allow no eviction."""

    def problems(self, names: Collection[str]) -> Iterator[Problem]:
        for budget in self.exhausted if names else ():
            yield Caution(f"PodDisruptionBudget {budget} allows no eviction now; a drain may block")
        if blocking := [f"{name}: {o}" for name in names for o in self.obstacles.get(name, ())]:
            yield RefusedError("these pods would block a drain:", details=blocking)


def look_at_drains(want: Desired, observer: Observer, names: Collection[str]) -> Drains:
    if not names:
        return Drains()
    exhausted, rules = exhausted_budgets(observer.kube), drain_rules(want.config)
    found = run_each(lambda name: select_pods(observer.kube, name, rules)[1], names, workers=4)
    return Drains(dict(zip(names, found, strict=True)), exhausted)


def read_hosts_out(want: Desired, observer: Observer, busy: Collection[str] = ()) -> dict[str, str]:
    """Raises if the cluster cannot be read.

    Kubernetes takes most of a minute to notice a dead node, so the hosts are asked too.
    """
    asked = [name for name in observer.seen.members if name not in busy]
    # The hosts last: a request to the API is slow just when one of them has died.
    nodes = nodes_by_name(observer.kube)
    unwell = ailments(want, observer, asked, only=_VITAL)
    return hosts_out(want, observer.seen, nodes, unwell)


def hosts_out(
    want: Desired, seen: Observed, nodes: Mapping[str, Object], unwell: Ailments
) -> dict[str, str]:
    """Why each unavailable host is."""
    out = {}
    for name in want.plans.keys() - seen.newcomers:
        node = nodes.get(name)
        if name not in seen.hosts:
            out[name] = "unreachable"
        elif failing := [process for process in unwell.get(name, ()) if process in _VITAL]:
            out[name] = f"{', '.join(failing)} failing"
        elif node is None or why_not_ready(node):
            out[name] = "NotReady"
        elif is_cordoned(node):
            out[name] = "cordoned"
    return out


def hosts_out_despite_repairs(seen: Observed, nodes: Mapping[str, Object]) -> dict[str, str]:
    cordoned = (
        name
        for name, node in nodes.items()
        if name in seen.hosts and is_cordoned(node) and cordon_owner(node) != ROLLOUT
    )
    return dict.fromkeys(seen.unreachable, "unreachable") | dict.fromkeys(cordoned, "cordoned")


def out_for_full_etcd(out: Mapping[str, str]) -> dict[str, str]:
    """No Node can change before etcd has room, and none has a say in its quorum."""
    return {name: why for name, why in out.items() if why not in ("NotReady", "cordoned")}


def shortfalls(budget: Budget, hosts: Iterable[str], out: Mapping[str, str]) -> list[str]:
    """The sum for each role that is short, shown for the first host that it holds up."""
    lines: dict[str, str] = {}
    for host in hosts:
        for line in budget.shortfall(host, out):
            lines.setdefault(line.partition(":")[0], line)
    return list(lines.values())


def budget_problems(
    budget: Budget, hosts: Iterable[str], out: Mapping[str, str]
) -> Iterator[RefusedError]:
    if sums := shortfalls(budget, hosts, out):
        yield RefusedError(
            "the unavailability budget is spent:",
            details=sums,
            hint="bring those hosts back, or raise --max-unavailable as far as the quorum allows",
        )
