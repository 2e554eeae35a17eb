"""The `dns` block."""

from ipaddress import ip_network
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lbforge.config.parse import fields as f
from lbforge.config.parse.fields import Section, one_of
from lbforge.config.parse.inline import OffIsUnset
from lbforge.config.parse.problems import quote
from lbforge.config.sections.ingress import Toleration

_MOST_SERVERS = 15

_Nameservers = Annotated[tuple[f.Nameserver, ...], BeforeValidator(f.words)]


def _few(servers: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(servers) <= _MOST_SERVERS:
        raise ValueError(f"needs from 1 to {_MOST_SERVERS} servers")
    return servers


def _range(text: str) -> str:
    try:
        if "/" in text and "%" not in text:
            return str(ip_network(text.strip(), strict=False))
    except ValueError:
        pass
    raise ValueError(f"{quote(text)} is not a range such as 10.43.0.0/16")


class Dns(Section):
    provider: Annotated[Literal["coredns", "none"], one_of("coredns", "none")] = "coredns"
    """The cluster's DNS server."""
    upstreamnameservers: _Nameservers = ()
    """Servers for names outside the cluster, as `IP` or `IP:PORT`. Default: the node's own."""
    stubdomains: dict[f.DnsName, Annotated[_Nameservers, AfterValidator(_few)]] = Field(
        default_factory=dict
    )
    """[Domains with servers of their own](add-ons.md#coredns), as `domain: [IP, IP:PORT]`."""
    reversecidrs: Annotated[
        tuple[Annotated[str, AfterValidator(_range)], ...], BeforeValidator(f.words), OffIsUnset
    ] = ()
    """The ranges whose reverse lookups the cluster answers. Default: all."""
    node_selector: dict[f.LabelKey, f.LabelValue] = Field(default_factory=dict)
    """Labels of the nodes that may run CoreDNS."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that its pods tolerate."""
