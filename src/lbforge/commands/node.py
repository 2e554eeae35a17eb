"""`node drain` and `node uncordon`: taking a host out for its own upkeep."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lbforge.cluster.connection import Trust, existing_state, open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.run import Run, begin_run
from lbforge.cluster.strategy import Strategy, drain_rules
from lbforge.config.model import ClusterConfig
from lbforge.engine.budget import hosts_out, require_budget, require_drainable
from lbforge.engine.node_out import ROLLOUT
from lbforge.engine.nodes import settle_nodes
from lbforge.errors import RefusedError
from lbforge.kube.drain import drain
from lbforge.kube.nodes import (
    CORDON_OWNER,
    NODES,
    cordon,
    cordon_owner,
    is_cordoned,
    uncordon,
    update_node,
)
from lbforge.phases.load_balancer import hand_over_addresses
from lbforge.progress import Progress

MAINTENANCE = "maintenance"
"""The owner of the cordons that stay until `node uncordon`."""


@contextmanager
def _locked_run(
    config: ClusterConfig, trust: Trust, progress: Progress, command: str, name: str
) -> Iterator[Run]:
    if name not in existing_state(config).hosts:
        raise RefusedError(f"{name} has not joined the cluster", hint="run `lbforge up` first")
    with open_session(config, trust, progress) as session, cluster_lock(session, command) as lock:
        yield begin_run(session, lock.check)


def drain_host(
    config: ClusterConfig, name: str, trust: Trust, strategy: Strategy, progress: Progress
) -> None:
    with _locked_run(config, trust, progress, "node drain", name) as run:
        kube, budget = run.access.kube, strategy.budget(run)
        if name in run.newcomers:
            raise RefusedError(
                f"{name} holds nothing of the cluster", hint="run `lbforge up` first"
            )
        require_budget(budget, [name], hosts_out(run))
        require_drainable(run, [name])
        for role in budget.remarks.keys() & set(budget.roles[name]):
            progress.warn(f"if {name} goes down: {budget.remarks[role]}")
        progress.phase(f"Draining {name}")
        try:
            # Ours to keep only once it is drained, so that the next run lifts it if we are killed.
            cordon(kube, name, ROLLOUT)
            hand_over_addresses(run, name)
            drain(kube, name, drain_rules(run), partial(progress.host, name), run.cancelled)
            keep = {"metadata": {"annotations": {CORDON_OWNER: MAINTENANCE}}}
            update_node(kube, name, lambda node: keep if cordon_owner(node) == ROLLOUT else None)
        finally:
            uncordon(kube, name, [ROLLOUT])


def uncordon_host(config: ClusterConfig, name: str, trust: Trust, progress: Progress) -> None:
    with _locked_run(config, trust, progress, "node uncordon", name) as run:
        node = run.access.kube.get(f"{NODES}/{name}")
        if is_cordoned(node) and cordon_owner(node) is None:
            raise RefusedError(
                f"{name} was cordoned by someone else, and lbforge lifts only its own cordons",
                hint=f"if it is yours to lift: kubectl uncordon {name}",
            )
        settle_nodes(run, [name])
        uncordon(run.access.kube, name, [MAINTENANCE, ROLLOUT])
