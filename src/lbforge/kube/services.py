"""The addresses in a Service's status."""

from collections.abc import Collection, Iterable

from lbforge.kube.client import KubeClient, Object


def service_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/services/{name}"


def publish_addresses(
    client: KubeClient, namespace: str, name: str, version: str, addresses: Iterable[str]
) -> None:
    """Fails with 409 if the Service is no longer at this resourceVersion."""
    ingress = [{"ip": address} for address in addresses] or None
    patch = {
        "metadata": {"resourceVersion": version},
        "status": {"loadBalancer": {"ingress": ingress}},
    }
    client.patch(f"{service_path(namespace, name)}/status", patch)


def withdraw_addresses(client: KubeClient, service: Object, ours: Collection[str]) -> None:
    """Leaves a status that another balancer has written meanwhile."""
    metadata, status = service["metadata"], service.get("status", {})
    shown = status.get("loadBalancer", {}).get("ingress") or ()
    if shown and all(entry.get("ip") in ours for entry in shown):
        namespace, name = metadata["namespace"], metadata["name"]
        publish_addresses(client, namespace, name, metadata["resourceVersion"], ())
