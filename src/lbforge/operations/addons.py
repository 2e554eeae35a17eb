"""The objects that lbforge keeps in the cluster: its roles, CoreDNS and the user's add-ons."""

from collections.abc import Sequence

from lbforge.kube.apply import apply_all, describe, outdated
from lbforge.kube.client import Object
from lbforge.operations.patience import wait_on_api
from lbforge.operations.run import Run
from lbforge.services import coredns, rbac

DNS_SECONDS = 180


def outdated_objects(run: Run, addons: Sequence[Object]) -> list[Object]:
    ours = [*rbac.objects(run.config), *coredns.objects(run.cluster)]
    return outdated(run.access.kube, [*ours, *addons])


def apply_addons(run: Run, addons: Sequence[Object]) -> list[str]:
    """Returns what it created or changed."""
    run.progress.phase("Applying add-ons")
    due = outdated_objects(run, addons)
    run.check_lock()
    apply_all(run.access.kube, due)
    # Under someone else's pod network, we cannot know when pods will be able to start.
    has_dns = run.config.dns.provider == "coredns" and run.config.network.plugin == "builtin"
    if has_dns:
        wait_on_api(
            lambda: _dns_obstacle(run), seconds=DNS_SECONDS, failure="CoreDNS did not become ready"
        )
    return [describe(manifest) for manifest in due]


def _dns_obstacle(run: Run) -> str | None:
    deployment = run.access.kube.get(coredns.DEPLOYMENT)
    status = deployment.get("status", {})
    current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    # One is enough: the other may have nowhere to go while a node is out.
    old_pods = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    if current and status.get("availableReplicas", 0) > old_pods:
        return None
    pods = run.access.kube.items(coredns.PODS, labelSelector="k8s-app=kube-dns")
    advice = "see `kubectl -n kube-system describe pods -l k8s-app=kube-dns`"
    return "\n".join([*map(_pod_state, pods), advice])


def _pod_state(pod: Object) -> str:
    status = pod.get("status", {})
    waiting = [c["state"].get("waiting", {}) for c in status.get("containerStatuses", ())]
    unmet = [c for c in status.get("conditions", ()) if c["status"] != "True"]
    reason: Object = next((r for r in waiting + unmet if r.get("reason")), {})
    return (
        f"{pod['metadata']['name']}: {reason.get('reason', 'Running')} {reason.get('message', '')}"
    )
