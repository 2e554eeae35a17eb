"""Where the user's add-ons that name no namespace go."""

from collections.abc import Sequence

from lbforge.engine.objects import existing
from lbforge.kube.client import KubeClient, Object
from lbforge.kube.discovery import Discovery
from lbforge.kube.nodes import FIELD_MANAGER


def where_they_are(kube: KubeClient, addons: Sequence[Object]) -> Sequence[Object]:
    """They go to kube-system, unless this cluster has them in `default`.

    Then all of them stay there, so that none runs twice and a new one finds the others.
    """
    discovery = Discovery(kube)

    def in_default(manifest: Object) -> Object:
        if manifest["metadata"].get("namespace"):
            return manifest
        moved = {**manifest, "metadata": {**manifest["metadata"], "namespace": "default"}}
        path = discovery.path_of(manifest)
        return manifest if path and path == discovery.path_of(moved) else moved

    def any_applied(manifests: Sequence[Object]) -> bool:
        found = existing(kube, [path for path in map(discovery.path_of, manifests) if path])
        entries = (e for each in found.values() for e in each["metadata"].get("managedFields", ()))
        return any(entry["manager"] == FIELD_MANAGER for entry in entries)

    placed = list(map(in_default, addons))
    pairs = [(usual, moved) for usual, moved in zip(addons, placed, strict=True) if usual != moved]
    stay = any_applied([moved for _, moved in pairs]) and not any_applied([u for u, _ in pairs])
    return placed if stay else addons
