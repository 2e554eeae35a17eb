"""The hosts' Node objects: waiting for them, and their labels and taints."""

import json
from collections.abc import Callable, Collection

from lbforge.config.model import Node
from lbforge.kube.client import ApiUnavailableError, Object
from lbforge.kube.nodes import nodes_by_name, update_node, why_not_ready
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.services.kubelet import node_labels, node_taints
from lbforge.waiting import wait_until

READY_SECONDS = 180
MANAGED = "lbforge.io/managed"
"""Lists the labels and taints that came from the cluster file, to tell them from other people's."""


def wait_for_nodes(
    run: Run, names: Collection[str], goal: str, obstacle: Callable[[Object | None], str | None]
) -> dict[str, Object]:
    nodes: dict[str, Object] = {}

    def obstacles() -> str | None:
        try:
            nodes.update(nodes_by_name(run.access.kube))
        except ApiUnavailableError as error:
            return str(error)
        reasons = {name: obstacle(nodes.get(name)) for name in names}
        for name, reason in reasons.items():
            run.progress.host(name, f"waiting to be {goal}" if reason else goal)
        return "\n".join(f"{name}: {why}" for name, why in reasons.items() if why) or None

    wait_until(
        obstacles, seconds=READY_SECONDS, failure=f"not every Node became {goal}", interval=0.25
    )
    return nodes


def settle_nodes(run: Run, names: Collection[str]) -> dict[str, Object]:
    """Wait until Ready; with someone else's pod network, which may come later, until registered."""
    if run.config.network.plugin == "builtin":
        return wait_for_nodes(run, names, "Ready", why_not_ready)
    return wait_for_nodes(run, names, "registered", lambda node: None if node else "not registered")


def mislabelled(run: Run, nodes: dict[str, Object]) -> list[Node]:
    return [n for n in run.config.nodes if n.name in nodes and label_patch(n, nodes[n.name])]


def label_nodes(run: Run, nodes: dict[str, Object]) -> list[Node]:
    def label(node: Node) -> None:
        run.check_lock()
        update_node(run.access.kube, node.name, lambda live: label_patch(node, live))

    due = mislabelled(run, nodes)
    run_each(label, due, workers=4)
    return due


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
