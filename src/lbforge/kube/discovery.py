"""Where in the API an object lives."""

import threading
from collections import defaultdict
from urllib.parse import quote

from lbforge.kube.client import KubeApi, Object


def namespace_of(manifest: Object) -> str:
    """RKE applied add-ons from a pod in kube-system."""
    return manifest["metadata"].get("namespace") or "kube-system"


class Discovery:
    """Asks once for each group version, however many threads want to know."""

    def __init__(self, client: KubeApi) -> None:
        self._client = client
        self._kinds: dict[str, dict[str, Object]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def path_of(self, manifest: Object, *, refresh: bool = False) -> str | None:
        """None if the API does not serve the kind. `refresh` asks again about such a kind."""
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{quote(version)}" if "/" in version else f"/api/{quote(version)}"
        with self._locks[version]:
            if version not in self._kinds or (refresh and kind not in self._kinds[version]):
                resources = (self._client.find(root) or {}).get("resources") or ()
                self._kinds[version] = {r["kind"]: r for r in resources if "/" not in r["name"]}
            resource = self._kinds[version].get(kind)
        if resource is None:
            return None
        if resource["namespaced"]:
            root += f"/namespaces/{quote(namespace_of(manifest), safe='')}"
        return f"{root}/{resource['name']}/{quote(manifest['metadata']['name'], safe=':')}"
