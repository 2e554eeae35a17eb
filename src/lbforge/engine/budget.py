"""Who is out right now, and whether the budget allows for more."""

from collections.abc import Collection, Iterable, Mapping

from lbforge.cluster.run import Run
from lbforge.cluster.strategy import drain_rules
from lbforge.engine.health import ailments
from lbforge.errors import RefusedError
from lbforge.kube.drain import exhausted_budgets, select_pods
from lbforge.kube.nodes import is_cordoned, nodes_by_name, why_not_ready
from lbforge.parallel import run_each
from lbforge.plan.budget import Budget
from lbforge.services import apiserver, etcd, kubelet


def hosts_out(run: Run, busy: Collection[str] = ()) -> dict[str, str]:
    """Why each unavailable host is. Raises if the cluster cannot be read.

    Kubernetes takes most of a minute to notice a dead node, so the hosts are asked too.
    """
    asked = [name for name in run.members if name not in busy]
    # The hosts last: a request to the API is slow just when one of them has died.
    nodes = nodes_by_name(run.access.kube)
    unwell = ailments(run, asked, only=(etcd.NAME, apiserver.NAME, kubelet.NAME))
    out = {}
    for name in run.plans.keys() - run.newcomers:
        node = nodes.get(name)
        if name not in run.hosts:
            out[name] = "unreachable"
        elif unwell.get(name):
            out[name] = f"{', '.join(unwell[name])} failing"
        elif node is None or why_not_ready(node):
            out[name] = "NotReady"
        elif is_cordoned(node):
            out[name] = "cordoned"
    return out


def shortfalls(budget: Budget, hosts: Iterable[str], out: Mapping[str, str]) -> list[str]:
    """The sum for each role that is short, shown for the first host that it holds up."""
    lines: dict[str, str] = {}
    for host in hosts:
        for line in budget.shortfall(host, out):
            lines.setdefault(line.partition(":")[0], line)
    return list(lines.values())


def require_budget(budget: Budget, hosts: Iterable[str], out: Mapping[str, str]) -> None:
    if sums := shortfalls(budget, hosts, out):
        raise RefusedError(
            "the unavailability budget is spent:",
            details=sums,
            hint="bring those hosts back, or raise --max-unavailable as far as the quorum allows",
        )


def require_drainable(run: Run, names: Collection[str]) -> None:
    if not names:
        return
    for budget in exhausted_budgets(run.access.kube):
        run.progress.warn(f"PodDisruptionBudget {budget} allows no eviction now; a drain may block")
    rules = drain_rules(run)
    found = run_each(lambda name: select_pods(run.access.kube, name, rules)[1], names, workers=4)
    problems = [
        f"{name}: {o}" for name, obstacles in zip(names, found, strict=True) for o in obstacles
    ]
    if problems:
        raise RefusedError("these pods would block a drain:", details=problems)
