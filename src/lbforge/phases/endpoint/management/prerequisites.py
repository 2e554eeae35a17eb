"""What the user must have made in the management cluster before the Service."""

from urllib.parse import quote

from lbforge.config.sections.service_endpoint import ServiceEndpoint
from lbforge.errors import RefusedError
from lbforge.kube.client import ApiError, KubeApi, Object
from lbforge.kube.discovery import Discovery

_AVI_VERSIONS = ("v1beta1", "v1alpha1")


def require_namespace(client: KubeApi, name: str) -> None:
    try:
        namespace = client.find(f"/api/v1/namespaces/{name}")
    except ApiError as error:
        if error.status != 403:
            raise
        return  # A Role seldom grants this. The first write will tell.
    if namespace is None:
        raise RefusedError(
            f"the management cluster has no namespace {name}", hint="create it first"
        )


def require_infra_setting(client: KubeApi, name: str) -> None:
    """Without it, Avi would take the address from its default network, for good."""
    paths = (f"/apis/ako.vmware.com/{v}/aviinfrasettings/{quote(name)}" for v in _AVI_VERSIONS)
    setting = next(filter(None, map(client.find, paths)), None)
    if setting is None:
        raise RefusedError(
            f"the management cluster has no AviInfraSetting {name}", hint="create it first"
        )
    status = setting.get("status") or {}
    if status.get("status") == "Rejected":
        raise RefusedError(
            f"Avi has rejected AviInfraSetting {name}", details=filter(None, [status.get("error")])
        )


def find_owner(client: KubeApi, settings: ServiceEndpoint) -> Object | None:
    """A reference to what is not there would have the Service collected as garbage."""
    if (owner := settings.owner) is None:
        return None
    metadata = {"name": owner.name, "namespace": settings.namespace}
    path = Discovery(client).path_of(
        {"apiVersion": owner.api_version, "kind": owner.kind, "metadata": metadata}
    )
    if path is None:
        raise RefusedError(
            f"the management cluster does not serve {owner.kind} in {owner.api_version}",
            hint="check control_plane_endpoint.service.owner",
        )
    live = client.find(path)
    if live is None or "deletionTimestamp" in live["metadata"]:
        raise RefusedError(
            f"the Service's owner, {owner.kind} {owner.name}, "
            + ("is being deleted" if live else f"is not in namespace {settings.namespace}"),
            hint="create it, or take control_plane_endpoint.service.owner out of the file",
        )
    return live
