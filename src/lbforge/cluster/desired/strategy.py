"""How a rollout goes: the command line's choices over the cluster file's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from lbforge.config.model import ClusterConfig, Role
from lbforge.config.sections.upgrade_strategy import MaxUnavailable
from lbforge.kube.drain import DrainRules
from lbforge.plan.budget import Budget, make_budget


@dataclass(frozen=True)
class Strategy:
    """None leaves the choice to `upgrade_strategy`."""

    max_unavailable_controlplane: MaxUnavailable | None = None
    max_unavailable_worker: MaxUnavailable | None = None
    drain: bool | None = None

    def budget(self, config: ClusterConfig, roles: Mapping[str, Collection[Role]]) -> Budget:
        configured = config.upgrade_strategy
        return make_budget(
            roles,
            self.max_unavailable_controlplane or configured.max_unavailable_controlplane,
            self.max_unavailable_worker or configured.max_unavailable_worker,
        )

    def drains(self, config: ClusterConfig) -> bool | None:
        """None means only where Kubernetes requires it."""
        return config.upgrade_strategy.drain if self.drain is None else self.drain


def drain_rules(config: ClusterConfig) -> DrainRules:
    return DrainRules(**config.upgrade_strategy.node_drain_input.model_dump())
