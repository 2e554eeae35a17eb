"""The `ingress` block, and the entries of `load_balancer.ingress_status`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.problems import quote

TRAEFIK_CLASS = "traefik"
TRAEFIK_SERVICE = "kube-system/traefik"
# A Lease is named after the class.
_LONGEST_CLASS = 200

_Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


def class_name(text: str) -> str:
    name = text.strip()
    if len(name) > _LONGEST_CLASS or not values.is_dns_name(name):
        raise ValueError(
            f"{quote(text)} is not a class name: use at most {_LONGEST_CLASS} lower-case "
            "letters, digits, '-' and '.'"
        )
    return name


class IngressStatus(Section):
    class_name: Annotated[str, AfterValidator(class_name)]
    """The ingress class whose Ingresses get the addresses."""
    publish_service: f.NamespacedName | None = None
    """The controller's Service, as `namespace/name`. Its addresses are published."""
    namespace: f.Namespace | None = None
    """Instead of `publish_service`: the namespace of the controller's pods."""
    selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """The labels of those pods. The addresses of the ready ones' nodes are published."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.publish_service and (self.namespace or self.selector):
            raise ValueError("give publish_service, or namespace and selector, but not both")
        if not (self.publish_service or (self.namespace and self.selector)):
            raise ValueError("needs publish_service, or else both namespace and selector")
        return self


class Toleration(Section):
    key: f.LabelKey | None = None
    """The taint's key. Default: any, which needs `operator: Exists`."""
    operator: Annotated[Literal["Equal", "Exists"], one_of("Equal", "Exists")] = "Equal"
    """`Exists` matches any value."""
    value: f.LabelValue = ""
    """The taint's value."""
    effect: Annotated[_Effect, one_of("NoSchedule", "PreferNoSchedule", "NoExecute")] | None = None
    """The taint's effect. Default: any."""
    toleration_seconds: int | None = Field(default=None, alias="tolerationSeconds")
    """How long a pod stays after a `NoExecute` taint appears. Default: for ever."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("`operator: Exists` takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("needs a key, or `operator: Exists`")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs `effect: NoExecute`")
        return self


class Ingress(Section):
    provider: Annotated[Literal["none", "traefik"], one_of("none", "traefik")] = "none"
    """The ingress controller to install. `traefik` needs `load_balancer.pools`."""
    address: f.Ipv4Address | None = None
    """The controller's address, from one of the pools. Default: any free one."""
    pool: f.DnsName | None = None
    """The pool to take the address from. Default: any."""
    default_ingress_class: bool = True
    """Also serve the Ingresses that name no class."""
    node_selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """Labels of the nodes that may run the controller."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that its pods tolerate."""
    extra_args: dict[f.FlagName, f.Argument] = Field(default_factory=dict)
    """Traefik's flags to add or override, as `name: value`."""

    @property
    def add_ons(self) -> tuple[str, ...]:
        """The kinds of image that it needs."""
        return () if self.provider == "none" else (self.provider,)

    @property
    def implied_status(self) -> tuple[IngressStatus, ...]:
        entry = IngressStatus(class_name=TRAEFIK_CLASS, publish_service=TRAEFIK_SERVICE)
        return (entry,) if self.provider == "traefik" else ()
