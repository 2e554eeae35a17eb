"""The objects that lbforge keeps in the cluster: its roles, CoreDNS and the user's add-ons."""

from collections.abc import Sequence

from lbforge.kube.apply import apply_all, describe, outdated
from lbforge.kube.client import Object
from lbforge.operations.deployments import wait_for_deployment
from lbforge.operations.run import Run
from lbforge.services import coredns, rbac


def outdated_objects(run: Run, addons: Sequence[Object]) -> list[Object]:
    ours = [*rbac.objects(run.config), *coredns.objects(run.cluster)]
    return outdated(run.access.kube, [*ours, *addons])


def apply_addons(run: Run, addons: Sequence[Object]) -> list[str]:
    """Returns what it created or changed."""
    run.progress.phase("Applying add-ons")
    due = outdated_objects(run, addons)
    run.check_lock()
    apply_all(run.access.kube, due)
    if run.config.dns.provider == "coredns":
        wait_for_deployment(run, "CoreDNS", coredns.DEPLOYMENT)
    return [describe(manifest) for manifest in due]
