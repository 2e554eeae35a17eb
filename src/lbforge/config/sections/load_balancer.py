"""The `load_balancer` block: addresses for Services."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import Section
from lbforge.config.parse.problems import quote
from lbforge.config.sections.endpoint import Interface, why_unusable
from lbforge.config.sections.ingress import IngressStatus


class Span(NamedTuple):
    first: IPv4Address | IPv6Address
    last: IPv4Address | IPv6Address

    def overlaps(self, other: "Span") -> bool:
        return (
            self.first.version == other.first.version
            and int(self.first) <= int(other.last)
            and int(other.first) <= int(self.last)
        )


def span_of(text: str) -> Span:
    """Of a CIDR, a range `a-b` or one address."""
    try:
        if "%" in text:
            raise ValueError
        if "/" not in text:
            first, dash, last = (part.strip() for part in text.partition("-"))
            return Span(ip_address(first), ip_address(last if dash else first))
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(
            f"{quote(text)} is not an address, a CIDR or a range such as 192.0.2.10-192.0.2.19"
        ) from None
    if ip_address(text.partition("/")[0].strip()) != network[0]:
        raise ValueError(f"{text.strip()} is not the start of its range; did you mean {network}?")
    # One this large may be a whole subnet, whose ends no host can have.
    ends = network.prefixlen <= (24 if network.version == 4 else 64)
    return Span(network[ends], network[-1 - ends])


def _addresses(text: str) -> str:
    first, last = span_of(text)
    if first.version != last.version:
        raise ValueError(f"{quote(text)} mixes IPv4 and IPv6")
    if int(first) > int(last):
        raise ValueError(f"{quote(text)} must run upwards")
    if reason := why_unusable(str(first)) or why_unusable(str(last)):
        raise ValueError(reason)
    return "".join(text.split())


def _some(items: tuple[str, ...]) -> tuple[str, ...]:
    if not items:
        raise ValueError("needs at least one value")
    return items


def _comma_separated(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


class Pool(Section):
    name: Annotated[str, AfterValidator(values.dns_name)]
    """What a Service's `lbforge.io/pool` annotation calls it."""
    addresses: Annotated[
        tuple[Annotated[str, AfterValidator(_addresses)], ...],
        BeforeValidator(_comma_separated),
        AfterValidator(_some),
    ]
    """CIDRs, ranges `a-b` and single addresses, IPv4 or IPv6."""
    auto_assign: bool = True
    """With `false`, only for Services that ask for this pool or one of its addresses."""


class LoadBalancer(Section):
    pools: tuple[Pool, ...] = ()
    """Addresses for Services of type LoadBalancer, used in this order."""
    class_name: f.LabelKey = "lbforge.io/pool"
    """The `loadBalancerClass` that the pools serve."""
    serve_classless: bool = True
    """Also serve Services with no `loadBalancerClass`. Turn it off beside another balancer."""
    vip_configmap: f.NamespacedName | None = None
    """A ConfigMap of addresses in kube-keepalived-vip's format, as `namespace/name`."""
    watch_namespace: f.Namespace | None = None
    """The only namespace whose Services that ConfigMap may name. Default: all."""
    node_selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """The labels of the nodes that announce the addresses. Default: the workers."""
    interface: Interface | None = None
    """The interface for the addresses. Default: the one on their subnet, else the node's own."""
    advert_interval: Annotated[float, Field(ge=0.05, le=40)] = 0.2
    """Seconds between VRRP adverts. A holder is replaced after three to four of these."""
    ingress_status: tuple[IngressStatus, ...] = ()
    """The ingress classes whose [status](ingress.md) lbforge writes, one entry for each."""

    @property
    def has_addresses(self) -> bool:
        return bool(self.pools or self.vip_configmap)
