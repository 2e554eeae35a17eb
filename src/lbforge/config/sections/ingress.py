"""The `ingress` block."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from lbforge.config.parse import fields as f
from lbforge.config.parse.documents import Key
from lbforge.config.parse.fields import one_of
from lbforge.config.parse.invalid import unless_invalid, valid_items
from lbforge.config.parse.problems import Fault, Problems
from lbforge.config.parse.section import Section
from lbforge.config.sections.load_balancer import (
    STATUS,
    AddressRange,
    IngressStatus,
    LoadBalancer,
    Pool,
)

TRAEFIK_CLASS = "traefik"
TRAEFIK_SERVICE = "kube-system/traefik"
# Not 80 and 443, so that it needs neither root nor a capability.
TRAEFIK_PORTS = {"web": 8000, "websecure": 8443, "traefik": 8080}
_PROVIDER, _ADDRESS, _POOL = (("ingress", name) for name in ("provider", "address", "pool"))


class Toleration(Section):
    key: f.LabelKey | None = None
    """The taint's key. Default: any, which needs `operator: Exists`."""
    operator: Annotated[Literal["Equal", "Exists"], one_of("Equal", "Exists")] = "Equal"
    """`Exists` matches any value."""
    value: f.LabelValue = ""
    """The taint's value."""
    effect: f.TaintEffect | None = None
    """The taint's effect. Default: any."""
    toleration_seconds: int | None = Field(default=None, alias="tolerationSeconds")
    """How long a pod stays after a `NoExecute` taint appears. Default: for ever."""

    def check(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ValueError("`operator: Exists` takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("needs a key, or `operator: Exists`")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs `effect: NoExecute`")


class Ingress(Section):
    provider: Annotated[Literal["none", "traefik"], one_of("none", "traefik")] = "none"
    """The ingress controller to install. `traefik` needs `load_balancer.pools`."""
    address: f.Ipv4 | None = None
    """The controller's address, from one of the pools. Default: any free one."""
    pool: f.DnsName | None = None
    """The pool to take the address from. Default: any."""
    default_ingress_class: bool = True
    """Also serve the Ingresses that name no class."""
    node_selector: f.Labels = Field(default_factory=dict)
    """Labels of the nodes that may run the controller."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that its pods tolerate."""
    extra_args: f.TraefikFlags = Field(default_factory=dict)
    """Traefik's [flags](flags.md) to add or override, as `name: value`."""

    @property
    def add_ons(self) -> tuple[str, ...]:
        """The kinds of image that it needs."""
        return () if self.provider == "none" else (self.provider,)

    @property
    def implied_status(self) -> tuple[IngressStatus, ...]:
        entry = IngressStatus(class_name=TRAEFIK_CLASS, publish_service=TRAEFIK_SERVICE)
        return (entry,) if self.provider == "traefik" else ()


def check_ingress(ingress: Ingress, balancer: LoadBalancer, problems: Problems) -> None:
    statuses = valid_items(STATUS, balancer.ingress_status)
    classes = [((*at, "class_name"), status.class_name) for at, status in statuses]
    with unless_invalid():
        if ingress.provider == "traefik":
            classes.insert(0, (_PROVIDER, TRAEFIK_CLASS))
            _check_address(ingress, balancer.pools, problems)
            flags = problems.entries(("ingress", "extra_args"), ingress.extra_args)
            # Traefik reads names in any case.
            problems.require_unique("the flag", [(key, flag.lower()) for key, flag, _ in flags])
            _check_entry_points(flags, problems)
            _check_providers(flags, problems)
        elif "provider" not in ingress.model_fields_set:
            # In RKE, no provider meant nginx.
            for name in ("address", "pool", "node_selector", "tolerations", "extra_args"):
                if name in ingress.model_fields_set:
                    problems.error(("ingress", name), "has no effect without `provider: traefik`")
    problems.require_unique("the class", classes)


def _check_entry_points(flags: Sequence[tuple[Key, str, str]], problems: Problems) -> None:
    owners = {str(port): name for name, port in TRAEFIK_PORTS.items()}
    for key, flag, value in flags:
        named = re.fullmatch(r"entrypoints\.([^.]+)\.address", flag.lower())
        port = value.lower().removesuffix("/tcp").rpartition(":")[2]
        if named and named[1] not in TRAEFIK_PORTS and port in owners:
            message = f"port {port} is taken by the entry point {owners[port]}; choose another"
            problems.error(key, message, Fault.REFUSED)


def _check_providers(flags: Sequence[tuple[Key, str, str]], problems: Problems) -> None:
    """They work once the user has added what they need, which the file need not show."""
    keys: dict[str, Key] = {}
    for key, flag, value in flags:
        named = re.fullmatch(
            r"providers\.kubernetes(crd|gateway|ingressnginx)(\..+)?", flag.lower()
        )
        if named and (named[2] or value.lower() != "false"):
            keys.setdefault(named[1], key)
    for key in keys.values():
        problems.warn(
            key,
            "this provider does nothing without its CRDs and rights, and lbforge installs none; "
            f"add them yourself, with the rights bound to the ServiceAccount {TRAEFIK_SERVICE}",
        )


@unless_invalid()
def _check_address(ingress: Ingress, pools: Sequence[Pool], problems: Problems) -> None:
    name, address, error = ingress.pool, ingress.address, problems.error
    if not pools:
        error(_PROVIDER, "needs an address from load_balancer.pools, and there is no pool")
        return
    if name:
        pools = [pool for pool in pools if pool.name == name]
        if not pools:
            error(_POOL, f"load_balancer.pools has no pool named {name}")
            return
    elif not address:
        pools = [pool for pool in pools if pool.auto_assign]
    ranges = [each for pool in pools for each in pool.addresses if each.first.version == 4]
    if address and not any(each.overlaps(AddressRange(address, address)) for each in ranges):
        error(_ADDRESS, f"{address} is not in {f'pool {name}' if name else 'load_balancer.pools'}")
    elif name and not ranges:
        error(_POOL, f"pool {name} has no IPv4 address")
    elif not ranges:
        error(_PROVIDER, "no pool with auto_assign has an IPv4 address; set ingress.pool")
