"""The hosts' Node objects: waiting for them, and their labels and taints."""

import json
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from lbforge.cluster.run import Run
from lbforge.config.model import Node
from lbforge.engine.api_wait import wait_on_api
from lbforge.kube.client import Object
from lbforge.kube.nodes import (
    NODES,
    kubelet_version,
    nodes_by_name,
    ready_condition,
    update_node,
    why_not_ready,
)
from lbforge.parallel import run_each
from lbforge.services import haproxy
from lbforge.services.kubelet import node_labels, node_taints

READY_SECONDS = 180
# Kubelets 1.32.0 to 1.32.2 post no status after a restart unless it has changed.
SILENT_KUBELET_PROOF = timedelta(seconds=20)
MANAGED = "lbforge.io/managed"
"""Lists the labels and taints that came from the cluster file, to tell them from other people's."""


def wait_for_nodes(
    run: Run, names: Collection[str], goal: str, obstacle: Callable[[Object | None], str | None]
) -> dict[str, Object]:
    nodes: dict[str, Object] = {}

    def obstacles() -> str | None:
        nodes.update(nodes_by_name(run.access.kube))
        reasons = {name: obstacle(nodes.get(name)) for name in names}
        for name, reason in reasons.items():
            run.progress.host(name, f"waiting to be {goal}" if reason else goal)
        return "\n".join(f"{name}: {why}" for name, why in reasons.items() if why) or None

    wait_on_api(obstacles, seconds=READY_SECONDS, failure=f"not every Node became {goal}")
    return nodes


def settle_nodes(run: Run, names: Collection[str]) -> dict[str, Object]:
    """Wait until Ready; with someone else's pod network, which may come later, until registered."""
    if run.config.network.plugin == "builtin":
        return wait_for_nodes(run, names, "Ready", why_not_ready)
    return wait_for_nodes(run, names, "registered", lambda node: None if node else "not registered")


def wait_for_report(run: Run, name: str, version: str, since: str, *, ready: bool) -> None:
    """Wait for the kubelet that started at `since`, by its host's clock."""
    kube = run.access.kube

    def obstacle() -> str | None:
        node = kube.find(f"{NODES}/{name}")
        lease = kube.find(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")
        return report_obstacle(node, lease, version, since) or (
            why_not_ready(node) if ready else None
        )

    wait_on_api(obstacle, seconds=READY_SECONDS, failure=f"{name}: the Node did not become Ready")


def report_obstacle(
    node: Object | None, lease: Object | None, version: str, since: str
) -> str | None:
    """The old kubelet's Ready outlives it, so only what the new one wrote counts."""
    if node is None:
        return "not registered"
    if kubelet_version(node) != version:
        return f"it reports kubelet {kubelet_version(node)}, not {version}"
    started = _whole_seconds(since)
    posted = _whole_seconds(ready_condition(node).get("lastHeartbeatTime"))
    renewed = _whole_seconds(lease["spec"].get("renewTime") if lease else None)
    if posted < started and renewed < started + SILENT_KUBELET_PROOF:
        return "the new kubelet has not reported yet"
    return None


def _whole_seconds(utc_time: str | None) -> datetime:
    return datetime.fromisoformat(utc_time[:19]) if utc_time else datetime.min


def mislabelled(run: Run, nodes: dict[str, Object]) -> list[Node]:
    return [n for n in run.config.nodes if n.name in nodes and _patch(run, n, nodes[n.name])]


def label_nodes(run: Run, nodes: dict[str, Object]) -> list[Node]:
    def label(node: Node) -> None:
        run.check_lock()
        update_node(run.access.kube, node.name, lambda live: _patch(run, node, live))

    due = mislabelled(run, nodes)
    run_each(label, due, workers=4)
    return due


def _patch(run: Run, node: Node, live: Object) -> Object | None:
    labels = node.labels | haproxy.backend_label(run.plans[node.name].member)
    return label_patch(node.model_copy(update={"labels": labels}), live)


def label_patch(node: Node, live: Object) -> Object | None:
    metadata = live["metadata"]
    labels = node_labels(node)
    taints = {f"{t.key}:{t.effect}": t for t in node_taints(node)}
    record = json.dumps({"labels": sorted(labels), "taints": sorted(taints)})
    recorded = metadata.get("annotations", {}).get(MANAGED)
    try:
        before = dict(json.loads(recorded or "{}"))
    except (ValueError, TypeError):
        before = {}

    have = metadata.get("labels", {})
    label_changes: dict[str, str | None] = {
        k: None for k in before.get("labels", ()) if k in have and k not in labels
    }
    label_changes |= {key: value for key, value in labels.items() if have.get(key) != value}

    ours = {*before.get("taints", ()), *taints}
    present = {f"{t['key']}:{t['effect']}": t for t in live["spec"].get("taints", ())}
    same_taints = {key: t.get("value", "") for key, t in present.items() if key in ours} == {
        key: taint.value for key, taint in taints.items()
    }
    if not label_changes and same_taints and recorded == record:
        return None
    patch: Object = {"metadata": {"labels": label_changes, "annotations": {MANAGED: record}}}
    if not same_taints:
        others = [taint for key, taint in present.items() if key not in ours]
        patch["spec"] = {"taints": others + [taint.model_dump() for taint in taints.values()]}
    return patch
