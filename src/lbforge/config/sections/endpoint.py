"""The `control_plane_endpoint` block: one address for all API servers."""

import re
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import one_of
from lbforge.config.parse.invalid import unless_invalid
from lbforge.config.parse.problems import Problems, quote
from lbforge.config.parse.section import Section
from lbforge.config.sections.nodes import Node, addresses
from lbforge.config.sections.service_endpoint import ServiceEndpoint
from lbforge.config.sections.services import Services, cluster_ranges

HOST = ("control_plane_endpoint", "host")

Provider = Literal["vrrp", "service", "external"]
Family = Literal["ipv4", "ipv6"]


def family_of(address: str) -> Family:
    return "ipv6" if ip_address(address).version == 6 else "ipv4"


def why_unusable(address: str) -> str | None:
    """Why clients on other machines could not connect to this IP address."""
    ip = ip_address(address)
    kinds = {
        "an IPv4-mapped": getattr(ip, "ipv4_mapped", None),
        "a loopback": ip.is_loopback,
        "a multicast": ip.is_multicast,
        "a link-local": ip.is_link_local,
        "a reserved": ip.is_unspecified or address == "255.255.255.255",
    }
    return next((f"{address} is {kind} address" for kind, found in kinds.items() if found), None)


def _host(text: str) -> str:
    if "/" in text:
        raise ValueError(f"{quote(text)} is not a bare address or name: no scheme, no /prefix")
    host = values.host(text)
    if not values.as_ip(host):
        return values.dns_name(host)
    if reason := why_unusable(host):
        raise ValueError(reason)
    return host


def _interface(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,14}", text.strip(), re.ASCII):
        raise ValueError(f"{quote(text)} is not an interface name such as eth0")
    return text.strip()


Interface = Annotated[str, AfterValidator(_interface)]


class Vrrp(Section):
    router_id: Annotated[int, Field(ge=1, le=255)] | None = None
    """The VRRP router id. Default: one that is not heard on the segment, kept in the state."""
    interface: Interface | None = None
    """The interface for the address. Default: on each host, the one on the address's subnet."""
    multicast: bool = False
    """Send adverts to VRRP's multicast group instead of to each control-plane host."""
    advert_interval: Annotated[float, Field(ge=0.05, le=40)] = 0.2
    """Seconds between adverts. A holder is replaced after three to four of these."""


class ControlPlaneEndpoint(Section):
    provider: Annotated[Provider, one_of("vrrp", "service", "external")] = "vrrp"
    """Who serves the address: keepalived, a management cluster, or your own balancer."""
    host: Annotated[str, AfterValidator(_host)] | None = None
    """An IPv4 or IPv6 address, or a DNS name. Only `service` can do without."""
    port: f.Port = 6443
    """The port that clients connect to."""
    ip_family: Annotated[Family, one_of("ipv4", "ipv6")] | None = None
    """Which address of a DNS name to use. Default: IPv4 if it has one, else IPv6."""
    vrrp: Vrrp = Vrrp()
    service: ServiceEndpoint | None = None
    """The Service in a management cluster, for `provider: service`."""

    def check(self) -> None:
        if self.host is None and self.provider != "service":
            raise ValueError(f"provider {self.provider} needs `host`")
        if self.service is None and self.provider == "service":
            raise ValueError("provider service needs `service`, with `kubeconfig` and `namespace`")
        is_literal = self.host and values.as_ip(self.host)
        if self.host and is_literal and self.ip_family not in (None, family_of(self.host)):
            raise ValueError(f"host {self.host} is not an {self.ip_family} address")
        for block in ("vrrp", "service"):
            if block in self.model_fields_set and block != self.provider:
                raise ValueError(f"`{block}` is set, but the provider is {self.provider}")


@unless_invalid()
def check_endpoint(
    endpoint: ControlPlaneEndpoint | None,
    nodes: Sequence[Node],
    services: Services,
    problems: Problems,
) -> None:
    """A virtual address must be free, as far as the file can tell."""
    if not (endpoint and endpoint.host and endpoint.provider == "vrrp"):
        return
    taken = [*addresses(nodes), *addresses(nodes, "internal_address")]
    if key := next((key for key, address in taken if address == endpoint.host), None):
        where = problems.source.locate(key)
        problems.error(HOST, f"{endpoint.host} is a node's own ({where}); choose a free address")
    for what, network in cluster_ranges(services):
        if (ip := values.as_ip(endpoint.host)) and ip in network:
            problems.error(HOST, f"{ip} is inside {what}")
