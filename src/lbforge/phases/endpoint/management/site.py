"""One cluster's objects in a management cluster. Every write goes through here."""

from dataclasses import dataclass

from lbforge.errors import RefusedError
from lbforge.kube.client import ApiError, KubeApi, Object
from lbforge.phases.endpoint.management.manifests import CLUSTER_NAME, FINALIZER, cluster_of

_COLLECTIONS = {
    "Service": "/api/v1/namespaces/{}/services",
    "EndpointSlice": "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
    "Endpoints": "/api/v1/namespaces/{}/endpoints",
}


@dataclass(frozen=True)
class Site:
    client: KubeApi
    namespace: str
    name: str
    cluster_id: str

    def describe(self, kind: str = "Service") -> str:
        return f"{kind} {self.namespace}/{self.name}"

    def find(self, kind: str = "Service") -> Object | None:
        """Refuses an object that has our name but is not ours."""
        live = self.client.find(self._path(kind))
        if live is None or (holder := cluster_of(live)) == self.cluster_id:
            return live
        name = live["metadata"].get("annotations", {}).get(CLUSTER_NAME)
        whose = f"belongs to cluster {name} (id {holder})" if holder else "was not made by lbforge"
        raise RefusedError(
            f"{self.describe(kind)} in the management cluster {whose}",
            hint=f"this cluster's id is {self.cluster_id}; "
            "choose another cluster_name or namespace, or delete that object",
        )

    def find_ours(self, kind: str = "Service") -> Object | None:
        """Passes over an object that is not ours."""
        try:
            live = self.client.find(self._path(kind))
        except ApiError as error:
            # Only those who ask for Endpoints need the right to them.
            if (kind, error.status) != ("Endpoints", 403):
                raise
            return None
        return live if live and cluster_of(live) == self.cluster_id else None

    def write(self, manifest: Object) -> Object:
        """Create or update, but never take over what someone else made a moment ago."""
        live = self.find(manifest["kind"])
        # An apply ignores the version when it creates, and no existing object has this one.
        guard = {"uid": live["metadata"]["uid"]} if live else {"resourceVersion": "1"}
        body = {**manifest, "metadata": manifest["metadata"] | guard}
        path = self._path(manifest["kind"])
        return self.client.patch(path, body, "apply", fieldManager="lbforge", force=True)

    def try_creating(self, manifest: Object) -> None:
        """A dry run. Raises if the object could not be created once its name is free."""
        collection = _COLLECTIONS[manifest["kind"]].format(self.namespace)
        try:
            self.client.create(collection, manifest, dryRun="All")
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise

    def delete(self, kind: str) -> None:
        if self.find_ours(kind):
            self.client.delete(self._path(kind))

    def release(self) -> bool:
        """Delete all that is ours. Returns whether there was a Service."""
        self.delete("EndpointSlice")
        self.delete("Endpoints")
        if (live := self.find_ours()) is None:
            return False
        # In this order: until the finalizer goes, no other Service can take the name.
        self.client.delete(self._path("Service"))
        metadata = {
            "uid": live["metadata"]["uid"],
            "$deleteFromPrimitiveList/finalizers": [FINALIZER],
        }
        try:
            self.client.patch(self._path("Service"), {"metadata": metadata}, "strategic")
        except ApiError as error:
            if error.status != 404:
                raise
        return True

    def last_warnings(self, live: Object) -> list[str]:
        """What the controller has said against the Service, if we may read that."""
        selector = f"involvedObject.uid={live['metadata']['uid']},type=Warning"
        path = f"/api/v1/namespaces/{self.namespace}/events"
        try:
            events = self.client.items(path, fieldSelector=selector)
        except ApiError:
            return []
        events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
        return [f"{event.get('reason')}: {event.get('message')}" for event in events[-3:]]

    def _path(self, kind: str) -> str:
        return f"{_COLLECTIONS[kind].format(self.namespace)}/{self.name}"
