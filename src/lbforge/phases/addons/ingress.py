"""Installing and removing Traefik, and clearing the status of classes no longer published."""

from lbforge.agent.ingress import objects
from lbforge.agent.ingress.update import update_each
from lbforge.cluster.run import Run
from lbforge.engine.api_wait import wait_on_api
from lbforge.errors import LbforgeError
from lbforge.kube.apply import apply_all, describe, outdated
from lbforge.kube.client import Object
from lbforge.parallel import raise_together
from lbforge.phases.addons.deployments import wait_for_deployment
from lbforge.phases.addons.pod_images import prune_pod_images, supply_pod_image
from lbforge.services.addons import traefik

ADDRESS_SECONDS = 60
_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{objects.LEASE_NAMESPACE}/leases"
_SERVICE = traefik.PATHS["Service"]


def pending_ingress(run: Run) -> list[str]:
    """What `retire_ingress` and `install_ingress` would change."""
    return [
        *map(_cleared, retired_classes(run)),
        *map(_removed, _unwanted(run)),
        *map(describe, _outdated(run)),
    ]


def retire_ingress(run: Run) -> list[str]:
    """After the rollout, when no agent publishes these classes any more. Returns what changed."""
    kube, classes, unwanted = run.access.kube, retired_classes(run), _unwanted(run)
    if classes:
        run.check_lock()
        _clear_status(run)
    # The Leases last: until they are gone, the next run knows that there is clearing to do.
    for name in classes:
        kube.delete(f"{_LEASES}/{objects.LEASE_PREFIX}{name}")
    for found in unwanted:
        run.check_lock()
        kube.delete(traefik.PATHS[found["kind"]])
    if unwanted:
        prune_pod_images(run, traefik.NAME, everywhere=True)
    return [*map(_cleared, classes), *map(_removed, unwanted)]


def install_ingress(run: Run) -> list[str]:
    """Returns what it created or changed."""
    if run.config.ingress.provider != traefik.NAME:
        return []
    run.progress.phase("Applying Traefik")
    due = _outdated(run)
    supply_pod_image(run, traefik.NAME, {node.name for node in traefik.homes(run.config)})
    if due:
        run.check_lock()
    if _has_other_class(run):
        run.progress.warn("making Traefik's Service again, as its loadBalancerClass cannot change")
        run.access.kube.delete(_SERVICE)
    apply_all(run.access.kube, due)
    wait_for_deployment(run, "Traefik", traefik.PATHS["Deployment"])
    failure = "Traefik did not get its address"
    wait_on_api(lambda: _address_obstacle(run), seconds=ADDRESS_SECONDS, failure=failure)
    if _has_rolled_out(run):
        prune_pod_images(run, traefik.NAME)
    return [describe(manifest) for manifest in due]


def retired_classes(run: Run) -> list[str]:
    """Those that have a writer's Lease and no entry in the file."""
    leases = (lease["metadata"]["name"] for lease in run.access.kube.items(_LEASES))
    prefix = objects.LEASE_PREFIX
    leased = {name.removeprefix(prefix) for name in leases if name.startswith(prefix)}
    return sorted(leased - {entry.class_name for entry in run.config.ingress_classes})


def _clear_status(run: Run) -> None:
    kube = run.access.kube
    classes = [objects.summarize_class(found) for found in kube.items(objects.CLASSES)]
    published = [entry.class_name for entry in run.config.ingress_classes]

    def is_due(ingress: objects.Ingress) -> bool:
        return ingress.is_ours and not any(ingress.belongs_to(name, classes) for name in published)

    ingresses = [objects.summarize_ingress(found) for found in kube.items(objects.INGRESSES)]
    raise_together([error for _, error in update_each(kube, ingresses, (), is_due) if error])


def _existing(run: Run) -> list[Object]:
    return [found for path in traefik.PATHS.values() if (found := run.access.kube.find(path))]


def _is_ours(found: Object) -> bool:
    return traefik.OWNER_LABEL in found["metadata"].get("labels", {})


def _unwanted(run: Run) -> list[Object]:
    is_wanted = run.config.ingress.provider == traefik.NAME
    return [] if is_wanted else list(filter(_is_ours, _existing(run)))


def _outdated(run: Run) -> list[Object]:
    if not (wanted := traefik.objects(run.cluster)):
        return []
    if foreign := [describe(found) for found in _existing(run) if not _is_ours(found)]:
        raise LbforgeError(
            "Traefik cannot be installed, as these exist and are not lbforge's:",
            details=foreign,
            hint="remove that installation, or keep it with `ingress.provider: none` and an "
            "entry in load_balancer.ingress_status",
        )
    # The API would refuse even a dry run of that change.
    remade = [m for m in wanted if m["kind"] == "Service"] if _has_other_class(run) else []
    return [*outdated(run.access.kube, [m for m in wanted if m not in remade]), *remade]


def _has_other_class(run: Run) -> bool:
    service, wanted = run.access.kube.find(_SERVICE), run.config.load_balancer.class_name
    return service is not None and service["spec"].get("loadBalancerClass") != wanted


def _address_obstacle(run: Run) -> str | None:
    given = objects.addresses_in_status(run.access.kube.get(_SERVICE))
    if given and run.config.ingress.address in (None, *given):
        return None
    return f"see the Events in `kubectl -n {traefik.NAMESPACE} describe service {traefik.NAME}`"


def _has_rolled_out(run: Run) -> bool:
    """Until then, an old pod may need its image to start again."""
    deployment = run.access.kube.get(traefik.PATHS["Deployment"])
    status = deployment.get("status", {})
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(is_current and status.get("replicas") == status.get("updatedReplicas"))


def _cleared(class_name: str) -> str:
    return f"removal of the status of the Ingresses of class {class_name}"


def _removed(found: Object) -> str:
    return f"removal of {describe(found)}"
