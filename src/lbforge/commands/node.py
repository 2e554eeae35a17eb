"""`node drain` and `node uncordon`: taking a host out for its own upkeep."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lbforge.cluster.begin import begin
from lbforge.cluster.connection import Transport, existing_state, open_session
from lbforge.cluster.desired.strategy import Strategy
from lbforge.cluster.lock import cluster_lock
from lbforge.config.model import ClusterConfig
from lbforge.engine.budget import ROLLOUT
from lbforge.engine.effects import Effects, effects_of
from lbforge.engine.nodes import settle_nodes
from lbforge.engine.runner import run
from lbforge.errors import RefusedError
from lbforge.kube.nodes import (
    NODES,
    cordon_owner,
    is_cordoned,
    uncordon,
)
from lbforge.phases.maintenance import MAINTENANCE, Maintenance
from lbforge.progress import Progress


@contextmanager
def _locked(
    config: ClusterConfig, transport: Transport, progress: Progress, command: str, name: str
) -> Iterator[Effects]:
    if name not in existing_state(config).hosts:
        raise RefusedError(f"{name} has not joined the cluster", hint="run `lbforge up` first")
    with (
        open_session(config, transport, progress) as session,
        cluster_lock(session, command) as lock,
        effects_of(begin(session), lock) as effects,
    ):
        yield effects


def drain_host(
    config: ClusterConfig, name: str, transport: Transport, strategy: Strategy, progress: Progress
) -> None:
    with _locked(config, transport, progress, "node drain", name) as effects:
        effects.aim(replace(effects.want, strategy=strategy))
        run([Maintenance(name)], effects)


def uncordon_host(
    config: ClusterConfig, name: str, transport: Transport, progress: Progress
) -> None:
    with _locked(config, transport, progress, "node uncordon", name) as effects:
        node = effects.kube.get(f"{NODES}/{name}")
        if is_cordoned(node) and cordon_owner(node) is None:
            raise RefusedError(
                f"{name} was cordoned by someone else, and lbforge lifts only its own cordons",
                hint=f"if it is yours to lift: kubectl uncordon {name}",
            )
        settle_nodes(effects, [name])
        uncordon(effects.kube, name, [MAINTENANCE, ROLLOUT])
