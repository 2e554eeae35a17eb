"""Every component, and what follows from the list. No other place names them all."""

from collections.abc import Callable
from pkgutil import resolve_name

from lbforge.config.model import Role
from lbforge.services.component import Component, RolloutStage, StartGroup

# Plans list them in this order, which also holds within a start group or a rollout stage.
COMPONENTS: tuple[Component, ...] = tuple(
    resolve_name(f"lbforge.services.{definition}")
    for definition in (
        "etcd:COMPONENT",
        "apiserver:COMPONENT",
        "controllers:CONTROLLER_MANAGER_COMPONENT",
        "controllers:SCHEDULER_COMPONENT",
        "containerd:COMPONENT",
        "kubelet:COMPONENT",
        "kube_proxy:COMPONENT",
        "haproxy:COMPONENT",
        "agent:COMPONENT",
        "keepalived:COMPONENT",
        "vips:COMPONENT",
        "backup:COMPONENT",
    )
)


def _names(matches: Callable[[Component], bool]) -> tuple[str, ...]:
    return tuple(component.name for component in COMPONENTS if matches(component))


def started_in(group: StartGroup) -> tuple[str, ...]:
    return _names(lambda component: component.start is group)


def rolled_in(stage: RolloutStage) -> tuple[str, ...]:
    return _names(lambda component: component.rollout is stage)


NAMES = tuple(component.name for component in COMPONENTS)
ALIASES = {alias: component.name for component in COMPONENTS for alias in component.aliases}
CERTIFICATE_HOLDERS = _names(lambda component: component.has_certificate)
ADDRESS_HOLDERS = _names(lambda component: component.holds_addresses)
ON_ETCD_HOSTS = _names(lambda component: component.role is Role.ETCD)
NEVER_NEWER_THAN_API = _names(
    lambda component: component.max_skew is not None and component.start is not StartGroup.API
)
