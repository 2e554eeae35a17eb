"""The rights of the identities that lbforge issues."""

from typing import Any

from lbforge.services import agent, apiserver

ADMIN_GROUP = "lbforge:admins"
_API = "rbac.authorization.k8s.io"


def cluster_role(name: str, rules: list[dict[str, list[str]]]) -> dict[str, Any]:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    }


def binding(name: str, role: str, subject: dict[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": f"{_API}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": _API, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    }


def objects() -> list[dict[str, Any]]:
    read_nodes = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}
    kubelet_client = {"kind": "User", "name": apiserver.KUBELET_CLIENT}
    return [
        cluster_role("lbforge:agent", [read_nodes]),
        binding("lbforge:agent", "lbforge:agent", {"kind": "Group", "name": agent.GROUP}),
        binding("lbforge:kubelet-api", "system:kubelet-api-admin", kubelet_client),
        # Unlike membership of system:masters, a binding can be taken away.
        binding(ADMIN_GROUP, "cluster-admin", {"kind": "Group", "name": ADMIN_GROUP}),
    ]
