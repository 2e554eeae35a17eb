"""A grant in Kubernetes' terms: its user, and the objects that give that user its role."""

from typing import Any

from lbforge.pki.admissions import Grant

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNTS = "kube-system"


def user_of(grant: Grant) -> str:
    if grant.by_token:
        return f"system:serviceaccount:{_ACCOUNTS}:{_account(grant)}"
    return _name(grant)


def account_path(grant: Grant) -> str:
    return f"/api/v1/namespaces/{_ACCOUNTS}/serviceaccounts/{_account(grant)}"


def objects(grant: Grant) -> dict[str, dict[str, Any]]:
    """By path."""
    name, namespace = _name(grant), grant.namespace
    within = f"namespaces/{namespace}/rolebindings" if namespace else "clusterrolebindings"
    found: dict[str, dict[str, Any]] = {
        f"/apis/{_RBAC}/v1/{within}/{name}": {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
            "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": grant.role},
            "subjects": [{"kind": "User", "name": user_of(grant)}],
        }
    }
    if grant.by_token:
        found[account_path(grant)] = {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": _account(grant), "namespace": _ACCOUNTS},
        }
    return found


def _name(grant: Grant) -> str:
    return f"lbforge:access:{grant.name}:{grant.id}"


def _account(grant: Grant) -> str:
    return f"lbforge-access-{grant.id}"
