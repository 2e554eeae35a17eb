"""The Kubernetes objects, here and in a management cluster, that `up` would change."""

from collections.abc import Sequence

from lbforge.cluster.run import Run
from lbforge.engine.nodes import mislabelled
from lbforge.kube.apply import describe
from lbforge.kube.client import ApiUnavailableError, Object
from lbforge.kube.nodes import nodes_by_name
from lbforge.phases.addons.ingress import pending_ingress
from lbforge.phases.addons.manifests import pending_addons
from lbforge.phases.denials import pending_denials, revoked_objects
from lbforge.phases.encryption.change import pending_encryption
from lbforge.phases.endpoint.service_report import pending_services
from lbforge.phases.load_balancer import abandoned_layout
from lbforge.phases.membership.discard import pending_discards
from lbforge.phases.state_secret import pending_state_secret


def pending_objects(run: Run, addons: Sequence[Object]) -> list[str]:
    objects: list[str] = []
    if run.state.stage == "formed":
        try:
            objects = [f"Node {n.name}" for n in mislabelled(run, nodes_by_name(run.access.kube))]
            objects += pending_addons(run, addons)
            objects += pending_state_secret(run)
            objects += [f"removal of {describe(found)}" for _, found in revoked_objects(run)]
            objects += abandoned_layout(run)
            objects += pending_ingress(run)
        except ApiUnavailableError:
            run.progress.warn("the API does not answer, so labels and add-ons were not compared")
    objects += pending_denials(run)
    return [*objects, *pending_services(run), *pending_discards(run), *pending_encryption(run)]
