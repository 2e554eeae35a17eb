"""The Kubernetes objects, here and in a management cluster, that `up` would change."""

from collections.abc import Sequence

from lbforge.kube.apply import describe
from lbforge.kube.client import ApiUnavailableError, Object
from lbforge.kube.nodes import nodes_by_name
from lbforge.operations.addons import pending_addons
from lbforge.operations.addresses import abandoned_layout
from lbforge.operations.denials import pending_denials, revoked_objects
from lbforge.operations.encryption import pending_encryption
from lbforge.operations.exposed_state import pending_state_secret
from lbforge.operations.ingress import pending_ingress
from lbforge.operations.membership.discard import pending_discards
from lbforge.operations.nodes import mislabelled
from lbforge.operations.run import Run
from lbforge.operations.service_report import pending_services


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
