"""The addresses in the status of a Service or an Ingress."""

from collections.abc import Collection, Iterable
from ipaddress import ip_address
from typing import Any

from lbforge.kube.client import KubeClient, Object


def service_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/services/{name}"


def status_entries(found: Object) -> list[Object]:
    """Each has an `ip` or a `hostname`."""
    return found.get("status", {}).get("loadBalancer", {}).get("ingress") or []


def publish_addresses(
    client: KubeClient, path: str, version: str, addresses: Iterable[str], **query: Any
) -> None:
    """IP addresses or host names. Fails with 409 if the object has left this resourceVersion."""
    patch = {
        "metadata": {"resourceVersion": version},
        "status": {"loadBalancer": {"ingress": list(map(_entry, addresses)) or None}},
    }
    client.patch(f"{path}/status", patch, **query)


def withdraw_addresses(client: KubeClient, service: Object, ours: Collection[str]) -> None:
    """Leaves a status that another balancer has written meanwhile."""
    metadata, shown = service["metadata"], status_entries(service)
    if shown and all(entry.get("ip") in ours for entry in shown):
        path = service_path(metadata["namespace"], metadata["name"])
        publish_addresses(client, path, metadata["resourceVersion"], ())


def _entry(address: str) -> dict[str, str]:
    try:
        ip_address(address)
    except ValueError:
        return {"hostname": address}
    return {"ip": address}
