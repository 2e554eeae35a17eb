"""The VIP ConfigMap's entries, in kube-keepalived-vip's format. Pure."""

import re
from collections.abc import Mapping, Sequence

from lbforge.agent.addresses.sources import Port, Service, Slice
from lbforge.balancer.layout import METHODS, Forward, Listener, Server, canonical, parsed

_TARGET = re.compile(r"([a-z0-9-]+)/([a-z0-9-]+)(?::(\w+))?", re.ASCII)

Services = Mapping[tuple[str, str], Service]
Slices = Mapping[tuple[str, str], Sequence[Slice]]


def address_of(key: str) -> str:
    try:
        # A ConfigMap's key cannot hold a colon.
        address = canonical(key.replace("-", ":"))
    except ValueError:
        raise ValueError("the key is not an IP address") from None
    ip = parsed(address)
    special = ip.is_loopback or ip.is_multicast or ip.is_link_local or ip.is_unspecified
    if special or ip.is_reserved:
        raise ValueError("no host can have this address")
    return address


def forward_for(
    value: str, services: Services, slices: Slices, only_namespace: str | None
) -> Forward | None:
    """None for an address that is only held."""
    if not value.strip():
        return None
    if not (match := _TARGET.fullmatch(value.strip())):
        raise ValueError(f"{value[:80]!r} is not of the form namespace/service[:NAT|DR|PROXY]")
    namespace, name, method = match[1], match[2], (match[3] or "NAT").upper()
    if method not in METHODS:
        raise ValueError(f"{match[3][:80]!r} is not one of {', '.join(METHODS)}")
    if only_namespace not in (None, namespace):
        raise ValueError(f"load_balancer.watch_namespace allows only {only_namespace}")
    if not (service := services.get((namespace, name))):
        raise ValueError(f"there is no Service {namespace}/{name}")
    own = slices.get(service.key, ())
    listeners = (Listener(p.protocol, p.number, _servers(p, own)) for p in service.ports)
    return Forward(method, service.persistence, tuple(sorted(listeners)))


def _servers(port: Port, slices: Sequence[Slice]) -> tuple[Server, ...]:
    """By the port's name: each slice has its own number for it, and slices may overlap."""
    ready: dict[tuple[str, int], bool] = {}
    for each in slices:
        for target in each.ports:
            if (target.name, target.protocol) == (port.name, port.protocol):
                for endpoint in each.endpoints:
                    key = (endpoint.address, target.number)
                    ready[key] = endpoint.ready or ready.get(key, False)
    return tuple(Server(*key, ready[key]) for key in sorted(ready))
