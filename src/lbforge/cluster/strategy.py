"""How a rollout goes: the command line's choices over the cluster file's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lbforge.cluster.run import Run
from lbforge.config.model import Role
from lbforge.config.releases import minor
from lbforge.kube.drain import DrainRules
from lbforge.plan.budget import Budget, make_budget
from lbforge.plan.waves import Wave
from lbforge.services import kubelet


@dataclass(frozen=True)
class Strategy:
    """None leaves the choice to `upgrade_strategy`."""

    max_unavailable_controlplane: str | None = None
    max_unavailable_worker: str | None = None
    drain: bool | None = None

    def budget(self, run: Run, roles: Mapping[str, Collection[Role]] | None = None) -> Budget:
        configured = run.config.upgrade_strategy
        return make_budget(
            roles or {n.name: n.role for n in run.config.nodes if n.name not in run.newcomers},
            self.max_unavailable_controlplane or configured.max_unavailable_controlplane,
            self.max_unavailable_worker or configured.max_unavailable_worker,
        )

    def drained_in(self, run: Run, wave: Wave) -> list[str]:
        asked = run.config.upgrade_strategy.drain if self.drain is None else self.drain
        if asked is None:
            return changing_kubelet_minor(run, wave)
        return list(wave.changes) if asked and wave.cordons else []


def changing_kubelet_minor(run: Run, wave: Wave) -> list[str]:
    """Kubernetes supports that only on a drained node."""
    target = minor(run.cluster.versions.kubernetes)
    versions = {name: run.observed[name].version_of(kubelet.NAME) for name in wave.changes}
    return [
        n
        for n, version in versions.items()
        if wave.cordons and version and minor(version) != target
    ]


def drain_rules(run: Run) -> DrainRules:
    return DrainRules(**run.config.upgrade_strategy.node_drain_input.model_dump())
