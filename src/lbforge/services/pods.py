"""What the pods of lbforge's own add-ons share."""

from lbforge.config.model import ClusterConfig, Node, Role
from lbforge.services.kubelet import node_taints

UNPRIVILEGED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def image_name(reference: str) -> str:
    """What containerd calls one of lbforge's images. No registry can stand in for it."""
    return f"localhost/{reference}"


def homes(config: ClusterConfig) -> tuple[Node, ...]:
    """The nodes that take a pod which has `needed_tolerations`."""
    return _open_workers(config) or config.nodes


def needed_tolerations(config: ClusterConfig) -> list[dict[str, str]]:
    if _open_workers(config):
        return []
    # By key: a blanket toleration would also keep a pod on a cordoned or dead node.
    keys = sorted({taint.key for node in config.nodes for taint in node_taints(node)})
    return [{"key": key, "operator": "Exists"} for key in keys]


def _open_workers(config: ClusterConfig) -> tuple[Node, ...]:
    workers = config.with_role(Role.WORKER)
    return tuple(n for n in workers if all(t.effect == "PreferNoSchedule" for t in n.taints))
