"""The objects that lbforge keeps in the cluster: its roles, its own add-ons and the user's."""

from collections.abc import Sequence

from lbforge.cluster.run import Run
from lbforge.errors import LbforgeError
from lbforge.kube.apply import apply_all, describe, outdated
from lbforge.kube.client import Object
from lbforge.phases.addons.deployments import wait_for_deployment
from lbforge.services.addons import coredns, metrics_server, pods, rbac


def pending_addons(run: Run, addons: Sequence[Object]) -> list[str]:
    """What `apply_addons` would change."""
    return _changes(_unwanted(run), _outdated(run, addons))


def apply_addons(run: Run, addons: Sequence[Object]) -> list[str]:
    """Returns what it created, changed or removed."""
    run.progress.phase("Applying add-ons")
    # First, so that an add-on can take the place of our metrics-server.
    unwanted = _unwanted(run)
    for path in unwanted:
        run.check_lock()
        run.access.kube.delete(path)
    if due := _outdated(run, addons):
        run.check_lock()
        apply_all(run.access.kube, due)
    if run.config.dns.provider == "coredns":
        wait_for_deployment(run, "CoreDNS", coredns.DEPLOYMENT)
    if run.config.monitoring.provider == metrics_server.NAME:
        _report_metrics(run)
    return _changes(unwanted, due)


def wanted_objects(run: Run, addons: Sequence[Object]) -> list[Object]:
    metrics = metrics_server.objects(run.config)
    return [*rbac.objects(run.cluster), *coredns.objects(run.cluster), *metrics, *addons]


def _changes(unwanted: dict[str, Object], due: list[Object]) -> list[str]:
    return [*(f"removal of {describe(found)}" for found in unwanted.values()), *map(describe, due)]


def _outdated(run: Run, addons: Sequence[Object]) -> list[Object]:
    if run.config.monitoring.provider == metrics_server.NAME:
        others = {describe(found) for found in _metrics_objects(run, ours=False).values()}
        if foreign := sorted(others - set(map(describe, addons))):
            raise LbforgeError(
                "metrics-server cannot be installed, as these exist and are not lbforge's:",
                details=foreign,
                hint="remove that installation, or keep it with `monitoring.provider: none`",
            )
    return outdated(run.access.kube, wanted_objects(run, addons))


def _unwanted(run: Run) -> dict[str, Object]:
    is_wanted = run.config.monitoring.provider == metrics_server.NAME
    return {} if is_wanted else _metrics_objects(run, ours=True)


def _metrics_objects(run: Run, *, ours: bool) -> dict[str, Object]:
    """By path."""
    return {
        path: found
        for path in metrics_server.PATHS
        if (found := run.access.kube.find(path))
        and (pods.OWNER_LABEL in found["metadata"].get("labels", {})) == ours
    }


def _report_metrics(run: Run) -> None:
    """No waiting: its image comes from a registry, and nothing of ours depends on it."""
    conditions = run.access.kube.get(metrics_server.API_SERVICE)["status"].get("conditions", ())
    if not any(c["type"] == "Available" and c["status"] == "True" for c in conditions):
        run.progress.warn(
            "metrics-server does not answer yet, and until it does no namespace can finish its "
            "deletion; see `kubectl -n kube-system describe pods -l k8s-app=metrics-server`"
        )
