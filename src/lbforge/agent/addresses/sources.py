"""What the planner keeps of Nodes, Services, EndpointSlices and the VIP ConfigMap."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from sys import intern
from typing import NamedTuple

from lbforge.agent_api.reference import ObjectReference
from lbforge.balancer.layout import canonical, version_of
from lbforge.kube.client import Object
from lbforge.kube.nodes import is_emptying, why_not_ready
from lbforge.kube.services import status_entries

POOL_ANNOTATION = "lbforge.io/pool"
ADDRESSES_ANNOTATION = "lbforge.io/addresses"
EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
DEFAULT_AFFINITY_SECONDS = 10800


class Node(NamedTuple):
    name: str
    ip: str | None
    addresses: tuple[str, ...]
    selected: bool
    ready: bool = True
    emptying: bool = False


class Port(NamedTuple):
    name: str
    protocol: str
    number: int


class Service(NamedTuple):
    owner: ObjectReference
    created: str = ""
    version: str = ""
    is_load_balancer: bool = True
    load_balancer_class: str | None = None
    families: tuple[int, ...] = (4,)
    needs_all_families: bool = False
    requested: tuple[str, ...] = ()
    """As its author wrote them."""
    pool: str | None = None
    local: bool = False
    ports: tuple[Port, ...] = ()
    persistence: int = 0
    published: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.owner.namespace, self.owner.name


class Endpoint(NamedTuple):
    address: str
    node: str | None
    ready: bool


class Slice(NamedTuple):
    service: tuple[str, str]
    ports: tuple[Port, ...]
    endpoints: tuple[Endpoint, ...]
    """Those that are ready, and those that are stopping."""


class VipConfigMap(NamedTuple):
    owner: ObjectReference
    entries: Mapping[str, str]


def summarize_node(node: Object, selector: Mapping[str, str]) -> Node:
    labels, listed = node["metadata"].get("labels") or {}, node.get("status", {}).get("addresses")
    internal = _addresses(a["address"] for a in listed or () if a["type"] == "InternalIP")
    return Node(
        node["metadata"]["name"],
        next((address for address in internal if version_of(address) == 4), None),
        _addresses(entry["address"] for entry in listed or ()),
        selector.items() <= labels.items() and EXCLUSION_LABEL not in labels,
        why_not_ready(node) is None,
        is_emptying(node),
    )


def summarize_service(service: Object) -> Service:
    metadata, spec = service["metadata"], service.get("spec", {})
    annotations = metadata.get("annotations") or {}
    requested = annotations.get(ADDRESSES_ANNOTATION) or spec.get("loadBalancerIP") or ""
    affinity = spec.get("sessionAffinityConfig", {}).get("clientIP", {})
    sticky = spec.get("sessionAffinity") == "ClientIP"
    return Service(
        _owner("Service", service),
        metadata.get("creationTimestamp", ""),
        metadata["resourceVersion"],
        spec.get("type") == "LoadBalancer",
        spec.get("loadBalancerClass"),
        tuple(6 if family == "IPv6" else 4 for family in spec.get("ipFamilies") or ["IPv4"]),
        spec.get("ipFamilyPolicy") == "RequireDualStack",
        tuple(requested.replace(",", " ").split()),
        annotations.get(POOL_ANNOTATION, "").strip().lower() or None,
        spec.get("externalTrafficPolicy") == "Local",
        _ports(spec),
        affinity.get("timeoutSeconds", DEFAULT_AFFINITY_SECONDS) if sticky else 0,
        tuple(entry.get("ip") or entry.get("hostname", "") for entry in status_entries(service)),
    )


def summarize_slice(found: Object) -> Slice:
    metadata, endpoints = found["metadata"], []
    for endpoint in found.get("endpoints") or ():
        conditions, node = endpoint.get("conditions") or {}, endpoint.get("nodeName")
        ready = conditions.get("ready") is not False
        if ready or conditions.get("terminating"):
            for address in _addresses(endpoint["addresses"][:1]):
                endpoints.append(Endpoint(address, node and intern(node), ready))
    service = (metadata.get("labels") or {}).get("kubernetes.io/service-name", "")
    return Slice((metadata["namespace"], service), _ports(found), tuple(endpoints))


def summarize_configmap(configmap: Object) -> VipConfigMap:
    return VipConfigMap(_owner("ConfigMap", configmap), configmap.get("data") or {})


def _owner(kind: str, found: Object) -> ObjectReference:
    metadata = found["metadata"]
    return ObjectReference(kind, metadata["namespace"], metadata["name"], metadata["uid"])


def _ports(holder: Object) -> tuple[Port, ...]:
    return tuple(
        Port(port.get("name") or "", port.get("protocol") or "TCP", port["port"])
        for port in holder.get("ports") or ()
        if 0 < (port.get("port") or 0) < 65536
    )


def _addresses(texts: Iterable[str]) -> tuple[str, ...]:
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(canonical(text))
    return tuple(found)
