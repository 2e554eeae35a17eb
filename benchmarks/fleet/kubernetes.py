"""A stand-in for the Kubernetes API. It stores objects, and every Node and Deployment is ready."""

import json
from typing import Any

from benchmarks.fleet.wire import Answer, Record, Request
from tests.unit.kube.fake_api import merged

Object = dict[str, Any]

_CLUSTER_WIDE = ("Node", "ClusterRole", "ClusterRoleBinding", "IngressClass", "APIService")
_NAMESPACED = (
    *("ConfigMap", "Secret", "Service", "ServiceAccount", "Role", "RoleBinding"),
    *("Deployment", "PodDisruptionBudget", "Lease"),
)
_RESOURCES = [
    {
        "kind": kind,
        "name": kind.lower() + ("es" if kind.endswith("s") else "s"),
        "namespaced": kind in _NAMESPACED,
    }
    for kind in (*_CLUSTER_WIDE, *_NAMESPACED)
]
_PLURALS = {resource["name"] for resource in _RESOURCES}
_KNOWN_QUERY = {"limit", "fieldManager", "force", "dryRun"}
# For the images, conditions and managedFields that a real Node has besides.
_BULK = "x" * 8000


class Kubernetes:
    def __init__(self, record: Record) -> None:
        self._objects: dict[str, Object] = {}
        self._record = record

    def register(self, node: str, version: str) -> None:
        self._objects[f"api/v1/nodes/{node}"] = {
            "metadata": {"name": node, "resourceVersion": "1"},
            "spec": {},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"kubeletVersion": version},
                "bulk": _BULK,
            },
        }

    def answer(self, request: Request) -> Answer | None:
        path = "/".join(request.path)
        if request.query.keys() - _KNOWN_QUERY:
            return None
        match request.method, request.path:
            case "GET", ["api", _] | ["apis", _, _]:
                return 200, {"resources": _RESOURCES}
            case "GET", [*_, plural, _] if plural in _PLURALS:
                found = self._objects.get(path)
                return (200, found) if found else (404, {"kind": "Status", "reason": "NotFound"})
            case "GET", [*_, plural] if plural in _PLURALS:
                items = [o for key, o in self._objects.items() if key.startswith(f"{path}/")]
                return 200, {"metadata": {"resourceVersion": "1"}, "items": items}
            case "PATCH", [*_, plural, _] if plural in _PLURALS:
                return 200, self._patch(path, json.loads(request.body), "dryRun" in request.query)
        return None

    def _patch(self, path: str, patch: Object, dry: bool) -> Object:
        blank: Object = {"metadata": {"resourceVersion": "1", "generation": 1}}
        if patch.get("kind") == "Deployment":
            blank["status"] = {"observedGeneration": 1, "availableReplicas": 1}
        result: Object = merged(self._objects.get(path, blank), patch)
        if not dry:
            self._objects[path] = result
            self._record.changes.add(path)
        return result
