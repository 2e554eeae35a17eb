"""Draining a node by kubectl's rules, through the Eviction API."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from lbforge.errors import LbforgeError
from lbforge.kube.client import ApiError, ApiUnavailableError, KubeClient, Object

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class DrainRules:
    force: bool
    ignore_daemonsets: bool
    delete_local_data: bool
    grace_period: int
    timeout: int


@dataclass(frozen=True)
class Obstacle:
    pod: str
    reason: str
    permitted_by: str
    """The field of DrainRules that would let the drain go on."""

    def __str__(self) -> str:
        setting = f"upgrade_strategy.node_drain_input.{self.permitted_by}"
        return f"pod {self.pod} {self.reason}; `{setting}: true` permits it"


class DrainError(LbforgeError):
    """The node was not emptied."""


def select_pods(
    client: KubeClient, node: str, rules: DrainRules
) -> tuple[list[Object], list[Obstacle]]:
    """The pods to evict, and those that forbid the drain."""
    evict, obstacles = [], []
    for pod in client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}"):
        verdict = _judge(client, pod, rules)
        if isinstance(verdict, Obstacle):
            obstacles.append(verdict)
        elif verdict:
            evict.append(pod)
    return evict, obstacles


def _judge(client: KubeClient, pod: Object, rules: DrainRules) -> bool | Obstacle:
    metadata = pod["metadata"]
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    owner = next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), None)
    if owner and (owner["apiVersion"], owner["kind"]) == ("apps/v1", "DaemonSet") and not finished:
        path = f"/apis/apps/v1/namespaces/{metadata['namespace']}/daemonsets/{owner['name']}"
        if client.find(path):
            if rules.ignore_daemonsets:
                return False
            return Obstacle(_name(pod), "belongs to a DaemonSet", "ignore_daemonsets")
        if not rules.force:
            return Obstacle(_name(pod), "belongs to a DaemonSet that is gone", "force")
    if "kubernetes.io/config.mirror" in metadata.get("annotations", {}):
        return False
    if finished:
        return True
    if not rules.delete_local_data and any("emptyDir" in v for v in pod["spec"].get("volumes", ())):
        return Obstacle(_name(pod), "would lose the data in its emptyDir", "delete_local_data")
    if owner is None and not rules.force:
        return Obstacle(_name(pod), "has no controller to replace it", "force")
    return True


def drain(
    client: KubeClient,
    node: str,
    rules: DrainRules,
    report: Callable[[str], None],
    cancelled: threading.Event,
) -> None:
    """Evict until a fresh list shows nothing left. The node must be cordoned."""
    deadline = time.monotonic() + (rules.timeout or float("inf"))
    evicted: set[str] = set()
    refused: dict[str, tuple[float, str]] = {}
    while True:
        try:
            pods, obstacles = select_pods(client, node, rules)
            if obstacles:
                raise DrainError(f"{node}: cannot be drained", details=map(str, obstacles))
            if not pods:
                return
            blocked, leaving = [], []
            for pod in pods:
                uid = pod["metadata"]["uid"]
                if uid not in evicted and time.monotonic() >= refused.get(uid, (0, ""))[0]:
                    if (reason := _evict(client, pod, rules)) is None:
                        evicted.add(uid)
                    else:
                        refused[uid] = (time.monotonic() + RETRY_SECONDS, reason)
                if uid in evicted:
                    leaving.append(f"pod {_name(pod)} is still stopping")
                else:
                    blocked.append(f"pod {_name(pod)} {refused[uid][1]}")
            waiting = blocked + leaving
        except ApiUnavailableError as error:
            waiting = [error.message]
        report(f"draining: {waiting[0]}" + (f" (and {len(waiting) - 1} more)" * (len(waiting) > 1)))
        if time.monotonic() >= deadline:
            raise DrainError(
                f"{node}: was not drained in {rules.timeout} s",
                details=waiting,
                hint="make room for these pods, or raise upgrade_strategy.node_drain_input.timeout",
            )
        if cancelled.wait(POLL_SECONDS):
            raise DrainError(f"{node}: the drain was cancelled")


def _evict(client: KubeClient, pod: Object, rules: DrainRules) -> str | None:
    """None once the pod is on its way out; otherwise why it is not."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    # The UID keeps a retry from hitting a StatefulSet's new pod of the same name.
    options: Object = {"preconditions": {"uid": pod["metadata"]["uid"]}}
    if rules.grace_period >= 0:
        options["gracePeriodSeconds"] = rules.grace_period
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": options,
    }
    try:
        client.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except ApiError as error:
        if error.status == 429:
            return f"is held by its disruption budget: {' '.join(error.causes.values()) or error}"
        if error.status in (404, 409):
            return "has changed"  # The next list shows whether it is still there.
        if "NamespaceTerminating" in error.causes:
            return "is in a namespace that is being deleted"
        raise DrainError(f"cannot evict pod {_name(pod)}: {error.message}") from None
    return None


def exhausted_budgets(client: KubeClient) -> list[str]:
    """The PodDisruptionBudgets that cover pods and allow none of them to be evicted now."""
    return [
        _name(budget)
        for budget in client.items("/apis/policy/v1/poddisruptionbudgets")
        if (status := budget.get("status", {})).get("expectedPods")
        and not status.get("disruptionsAllowed")
    ]


def _name(namespaced: Object) -> str:
    return f"{namespaced['metadata']['namespace']}/{namespaced['metadata']['name']}"
