"""What matters of an Ingress and an IngressClass."""

from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple

from lbforge.kube.client import Object
from lbforge.kube.services import status_entries

INGRESSES = "/apis/networking.k8s.io/v1/ingresses"
CLASSES = "/apis/networking.k8s.io/v1/ingressclasses"
LEASE_NAMESPACE = "kube-system"
LEASE_PREFIX = "lbforge-ingress-"
# The API server records it beside the status, which is how lbforge knows its own writing.
FIELD_MANAGER = "lbforge-ingress-status"

Addresses = tuple[str, ...]
"""IP addresses and host names."""


class IngressClass(NamedTuple):
    name: str
    is_default: bool


class Ingress(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: str
    class_name: str | None
    addresses: Addresses
    writers: tuple[str, ...]
    """The field managers of its status."""

    @property
    def path(self) -> str:
        return f"/apis/networking.k8s.io/v1/namespaces/{self.namespace}/ingresses/{self.name}"

    @property
    def is_ours(self) -> bool:
        """Whether lbforge wrote the addresses that it has now."""
        return FIELD_MANAGER in self.writers

    def belongs_to(self, class_name: str, classes: Iterable[IngressClass]) -> bool:
        if self.class_name is None:
            return IngressClass(class_name, is_default=True) in classes
        return self.class_name == class_name


def summarize_class(found: Object) -> IngressClass:
    annotations = found["metadata"].get("annotations") or {}
    marked = annotations.get("ingressclass.kubernetes.io/is-default-class") == "true"
    return IngressClass(found["metadata"]["name"], marked)


def summarize_ingress(found: Object) -> Ingress:
    metadata = found["metadata"]
    annotated = (metadata.get("annotations") or {}).get("kubernetes.io/ingress.class")
    writers = (
        entry.get("manager", "")
        for entry in metadata.get("managedFields") or ()
        if "f:ingress" in entry.get("fieldsV1", {}).get("f:status", {}).get("f:loadBalancer", {})
    )
    return Ingress(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        metadata["resourceVersion"],
        found.get("spec", {}).get("ingressClassName") or annotated or None,
        addresses_in_status(found),
        tuple(writers),
    )


def addresses_in_status(found: Object) -> Addresses:
    """Of an Ingress or a Service."""
    entries = status_entries(found)
    return tuple(entry[key] for entry in entries for key in ("ip", "hostname") if entry.get(key))


def in_order(addresses: Iterable[str]) -> Addresses:
    """IPv4, IPv6, then names, each once."""
    ranks = {_rank(address) for address in addresses}
    return tuple(text for _, _, text in sorted(ranks))


def _rank(address: str) -> tuple[int, bytes, str]:
    try:
        ip = ip_address(address)
    except ValueError:
        return 7, b"", address.removesuffix(".")
    return ip.version, ip.packed, str(ip)
