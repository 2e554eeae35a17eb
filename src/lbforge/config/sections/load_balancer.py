"""The `load_balancer` block: addresses for Services."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.documents import Key
from lbforge.config.parse.fields import Value
from lbforge.config.parse.invalid import unless_invalid, valid_items
from lbforge.config.parse.problems import Problems, quote
from lbforge.config.parse.section import Section
from lbforge.config.sections.endpoint import HOST, ControlPlaneEndpoint, Interface, why_unusable
from lbforge.config.sections.nodes import Bastion, Node, addresses
from lbforge.config.sections.services import Services, cluster_ranges

KEY = ("load_balancer",)
POOLS = (*KEY, "pools")
STATUS = (*KEY, "ingress_status")
# A Lease is named after the class.
_LONGEST_CLASS = 200


@dataclass(frozen=True)
class AddressRange(Value):
    """A CIDR, a range `a-b` or one address."""

    first: IPv4Address | IPv6Address
    last: IPv4Address | IPv6Address

    @classmethod
    def parse(cls, text: str) -> Self:
        first, last = _ends(text)
        if first.version != last.version:
            raise ValueError(f"{quote(text)} mixes IPv4 and IPv6")
        if int(first) > int(last):
            raise ValueError(f"{quote(text)} must run upwards")
        if reason := why_unusable(str(first)) or why_unusable(str(last)):
            raise ValueError(reason)
        return cls(first, last)

    def overlaps(self, other: Self) -> bool:
        return (
            self.first.version == other.first.version
            and int(self.first) <= int(other.last)
            and int(other.first) <= int(self.last)
        )

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


def _ends(text: str) -> tuple[IPv4Address | IPv6Address, IPv4Address | IPv6Address]:
    try:
        if "%" in text:
            raise ValueError
        if "/" not in text:
            first, dash, last = (part.strip() for part in text.partition("-"))
            return (ip_address(first), ip_address(last if dash else first))
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(
            f"{quote(text)} is not an address, a CIDR or a range such as 192.0.2.10-192.0.2.19"
        ) from None
    if ip_address(text.partition("/")[0].strip()) != network[0]:
        raise ValueError(f"{text.strip()} is not the start of its range; did you mean {network}?")
    # One this large may be a whole subnet, whose ends no host can have.
    ends = network.prefixlen <= (24 if network.version == 4 else 64)
    return (network[ends], network[-1 - ends])


def _comma_separated(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


class Pool(Section):
    name: f.DnsName
    """What a Service's `lbforge.io/pool` annotation calls it."""
    addresses: Annotated[tuple[AddressRange, ...], f.ByItem, BeforeValidator(_comma_separated)]
    """CIDRs, ranges `a-b` and single addresses, IPv4 or IPv6."""
    auto_assign: bool = True
    """With `false`, only for Services that ask for this pool or one of its addresses."""


def _class_name(text: str) -> str:
    name = text.strip()
    if len(name) > _LONGEST_CLASS or not values.is_dns_name(name):
        raise ValueError(
            f"{quote(text)} is not a class name: use at most {_LONGEST_CLASS} lower-case "
            "letters, digits, '-' and '.'"
        )
    return name


class IngressStatus(Section):
    class_name: Annotated[str, AfterValidator(_class_name)]
    """The ingress class whose Ingresses get the addresses."""
    publish_service: f.NamespacedName | None = None
    """The controller's Service, as `namespace/name`. Its addresses are published."""
    namespace: f.Namespace | None = None
    """Instead of `publish_service`: the namespace of the controller's pods."""
    selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """The labels of those pods. The addresses of the ready ones' nodes are published."""

    def check(self) -> None:
        if self.publish_service and (self.namespace or self.selector):
            raise ValueError("give publish_service, or namespace and selector, but not both")
        if not (self.publish_service or (self.namespace and self.selector)):
            raise ValueError("needs publish_service, or else both namespace and selector")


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
    node_selector: f.Labels = Field(default_factory=dict)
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


def check_load_balancer(balancer: LoadBalancer, problems: Problems) -> None:
    pools = valid_items(POOLS, balancer.pools)
    problems.require_unique("the pool name", [((*at, "name"), pool.name) for at, pool in pools])
    with unless_invalid():
        if balancer.watch_namespace and not balancer.vip_configmap:
            problems.error((*KEY, "watch_namespace"), "has no effect without vip_configmap")


def check_pools_are_free(
    balancer: LoadBalancer,
    services: Services,
    endpoint: ControlPlaneEndpoint | None,
    bastion: Bastion | None,
    nodes: Sequence[Node],
    problems: Problems,
) -> None:
    """As far as the file can tell."""
    if not (pools := valid_items(POOLS, balancer.pools)):
        return
    hosts = dict.fromkeys(
        [*addresses(nodes), *addresses(nodes, "internal_address")], "a node's address"
    )
    with unless_invalid():
        if endpoint and endpoint.host:
            hosts[HOST, endpoint.host] = "the API address"
    with unless_invalid():
        if bastion and bastion.address:
            hosts[("bastion_host", "address"), bastion.address] = "the bastion's address"
    locate = problems.source.locate
    claims = [_Claim(AddressRange(net[0], net[-1]), what) for what, net in cluster_ranges(services)]
    claims += [
        _Claim(AddressRange(ip, ip), f"{what} {ip} ({locate(key)})")
        for (key, host), what in hosts.items()
        if (ip := values.as_ip(host))
    ]
    claims += [
        _Claim(entry, f"the pool at {locate(key)}", key)
        for at, pool in pools
        for key, entry in valid_items((*at, "addresses"), pool.addresses)
    ]
    _report_overlaps(claims, problems)


@dataclass(frozen=True)
class _Claim:
    addresses: AddressRange
    what: str
    pool_key: Key | None = None


def _report_overlaps(claims: list[_Claim], problems: Problems) -> None:
    """One sweep in the order of addresses, so that long lists stay quick."""
    reaching: list[_Claim] = []
    for claim in sorted(claims, key=lambda c: (c.addresses.first.version, int(c.addresses.first))):
        reaching = [other for other in reaching if other.addresses.overlaps(claim.addresses)][-8:]
        for other in reaching:
            key, what = (
                (claim.pool_key, other.what) if claim.pool_key else (other.pool_key, claim.what)
            )
            if key and not problems.is_faulty(key):
                problems.error(key, f"overlaps {what}")
        reaching.append(claim)
